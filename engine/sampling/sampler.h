/* Picks the next token of one sequence: its constraint, biases, penalties, top-k, top-p, min-p,
 * temperature, then a draw.
 *
 * A sampler says which logits it needs, so that the rest can stay on the device that made them.
 * It picks the same token from those as from the whole vocabulary. One thread at a time. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"
#include "engine/gguf/gguf.h"
#include "engine/grammar/constraint.h"

#define SAMPLER_RANDOM_SEED UINT32_MAX

struct token_bias {
    int32_t id;
    float bias; /* -infinity bans the token */
};

struct sampler_settings {
    uint32_t seed;     /* SAMPLER_RANDOM_SEED: another one for each sampler */
    float temperature; /* at most 0: take the most likely token */
    int32_t top_k;     /* at most 0: off */
    float top_p, min_p;
    int32_t repeat_last_n; /* the penalties' window; -1: the whole sequence */
    float repeat_penalty, presence_penalty, frequency_penalty;
    const int32_t *banned_ids; /* never picked; copied */
    size_t n_banned_ids;
    const struct gguf_value *suppressed; /* optional: the ids that the model's file bans */
    const struct token_bias *biases;     /* copied */
    size_t n_biases;
    struct constraint *constraint; /* optional, and borrowed; each pick advances it */
};

struct sampler_settings sampler_defaults(void);

/* The defaults, with those that the file's `general.sampling.*` keys name replaced. They borrow
 * its list of suppressed tokens. */
MUST_CHECK bool sampler_file_defaults(const struct gguf *file, struct sampler_settings *settings,
                                      struct error *err);

/* What sampler_new checks without knowing the vocabulary, for callers that want to fail early. */
MUST_CHECK bool sampler_check_settings(const struct sampler_settings *settings, struct error *err);

struct sampler;

struct sampler *sampler_new(const struct sampler_settings *settings, size_t n_vocab,
                            struct error *err);
void sampler_free(struct sampler *sampler);

/* The `k` largest raw logits, ties going to the lower id, and the raw logits of `named_ids`. */
struct sampler_needs {
    size_t k;                 /* at most n_vocab, which means all of them */
    const int32_t *named_ids; /* distinct; valid until the next call on this sampler */
    size_t n_named_ids;
};

/* `history` is the whole sequence so far. Call this before each pick; calling it again is
 * harmless. */
struct sampler_needs sampler_prepare(struct sampler *sampler, const int32_t *history,
                                     size_t n_history);

/* What sampler_prepare is likely to say once the last `n_ahead` tokens of `history` have been
 * picked too. Prepare again before the next pick. */
struct sampler_needs sampler_foresee(struct sampler *sampler, const int32_t *history,
                                     size_t n_history, size_t n_ahead);

/* What a constraint can make a pick return in place of a token. */
enum {
    PICK_NONE = -1,      /* it allows no token */
    PICK_NEEDS_ALL = -2, /* it allows too few of the top k; sampler_prepare then asks for all */
};

/* From just what sampler_prepare asked for: `k` ids with their logits, largest first, and the named
 * ids' logits in the order of their naming. Every id must be in the vocabulary. */
int32_t sampler_pick_from_top(struct sampler *sampler, const int32_t *top_ids,
                              const float *top_logits, const float *named_logits);

/* From all `n_vocab` logits. In both forms, NaN counts as -infinity. */
int32_t sampler_pick(struct sampler *sampler, const float *logits);
