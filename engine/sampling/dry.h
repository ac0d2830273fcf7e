/* DRY, "don't repeat yourself": a penalty for each token that would make the end of the text a
 * longer repeat of something earlier. One thread at a time. */
#pragma once

#include "engine/text/tokenizer/tokenizer.h"

enum { DRY_MAX_BREAKERS = 64, DRY_MAX_BREAKER_BYTES = 40 };

struct dry_settings {
    float multiplier; /* 0: off */
    float base;
    int32_t allowed_length;
    int32_t last_n; /* -1: the whole sequence */
    /* No repeat reaches back over one of these texts. */
    char breakers[DRY_MAX_BREAKERS][DRY_MAX_BREAKER_BYTES + 1];
    size_t n_breakers;
};

/* An empty text is passed over. */
MUST_CHECK bool dry_add_breaker(struct dry_settings *settings, const char *text, size_t size,
                                struct error *err);

struct dry;

/* Both are borrowed, and the tokenizer may be NULL if there are no breakers. NULL if memory runs
 * out. */
struct dry *dry_new(const struct dry_settings *settings, const struct tokenizer *tokenizer,
                    size_t n_vocab);
void dry_free(struct dry *dry);

struct dry_penalty {
    int32_t id;
    float amount;
};

/* The penalties after `history`, for distinct ids and valid until the next call. They depend on
 * nothing else, and take time in proportion to the window. */
const struct dry_penalty *dry_find(struct dry *dry, const int32_t *history, size_t n_history,
                                   size_t *count);
bool dry_has_failed(const struct dry *dry); /* for lack of memory; its answers are then worthless */
