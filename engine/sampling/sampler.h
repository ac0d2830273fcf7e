/* Picks the next token of one sequence: its constraint, biases, penalties, DRY, top-n-sigma,
 * top-k, typical-p, top-p, min-p, XTC, temperature, then a draw.
 *
 * A sampler says which logits it needs, so that the rest can stay on the device that made them.
 * It picks the same token from those as from the whole vocabulary. One thread at a time. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"
#include "engine/gguf/gguf.h"
#include "engine/grammar/constraint.h"
#include "engine/sampling/dry.h"

#define SAMPLER_RANDOM_SEED UINT32_MAX
#define SAMPLER_ORDER "edskypmxt" /* those from the penalties on, by llama.cpp's letters */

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
    struct dry_settings dry;
    float top_n_sigma; /* at most 0: off */
    float typical_p;
    float xtc_probability, xtc_threshold;
    float dynatemp_range, dynatemp_exponent;
    int32_t mirostat;                  /* anything but 0 is refused */
    char order[32];                    /* letters of SAMPLER_ORDER; those that it lacks are off */
    const struct tokenizer *tokenizer; /* borrowed; needed for DRY's breakers */
    const int32_t *banned_ids;         /* never picked; copied */
    size_t n_banned_ids;
    const struct gguf_value *suppressed; /* optional: the ids that the model's file bans */
    const struct token_bias *biases;     /* copied */
    size_t n_biases;
    struct constraint *constraint; /* optional, and borrowed; each pick advances it */
};

struct sampler_settings sampler_defaults(void);

/* The defaults, with those that the file's `general.sampling.*` keys name replaced. They borrow
 * its list of suppressed tokens. They may ask for what sampler_check_settings refuses. */
MUST_CHECK bool sampler_file_defaults(const struct gguf *file, struct sampler_settings *settings,
                                      struct error *err);

/* What sampler_new checks without knowing the vocabulary, for callers that want to fail early. */
MUST_CHECK bool sampler_check_settings(const struct sampler_settings *settings, struct error *err);

/* Set the order from letters, or from names with semicolons between them. */
MUST_CHECK bool sampler_order_letters(struct sampler_settings *settings, const char *letters,
                                      struct error *err);
MUST_CHECK bool sampler_order_names(struct sampler_settings *settings, const char *names,
                                    struct error *err);

/* Whether the order has that sampler, and its settings give it an effect. */
bool sampler_is_on(const struct sampler_settings *settings, char letter);

/* Parts of sampler_check_settings. */
MUST_CHECK bool sampler_check_ranges(const struct sampler_settings *settings, struct error *err);
MUST_CHECK bool sampler_check_order(const struct sampler_settings *settings, struct error *err);

struct sampler;

struct sampler *sampler_new(const struct sampler_settings *settings, size_t n_vocab,
                            struct error *err);
void sampler_free(struct sampler *sampler);

/* Replaces the settings' constraint, for another answer that draws on the same random numbers. */
void sampler_constrain(struct sampler *sampler, struct constraint *constraint);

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

/* What a constraint can make a pick return in place of a token. PICK_NONE may also mean that memory
 * ran out. */
enum {
    PICK_NONE = -1,      /* it allows no token */
    PICK_NEEDS_ALL = -2, /* it allows too few of the top k; sampler_prepare then asks for all */
};

/* After PICK_NONE: fails with the cause, unless the answer is whole. It is so if its constraint is
 * met, and allows nothing more because the tokens that end an answer are banned. */
MUST_CHECK bool sampler_check_stuck(const struct sampler *sampler, struct error *err);

/* From just what sampler_prepare asked for: `k` ids with their logits, largest first, and the named
 * ids' logits in the order of their naming. Every id must be in the vocabulary. */
int32_t sampler_pick_from_top(struct sampler *sampler, const int32_t *top_ids,
                              const float *top_logits, const float *named_logits);

/* From all `n_vocab` logits. In both forms, NaN counts as -infinity. */
int32_t sampler_pick(struct sampler *sampler, const float *logits);
