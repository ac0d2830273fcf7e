/* How likely the model held a token to be, before any sampler had a say. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MAX_LIKELIEST = 100 };

struct token_odds {
    int32_t id;
    float logprob;
};

/* A row of logits, whole or as a device has cut it down. */
struct logits {
    const float *values; /* by id; or with `ids`, the largest first */
    const int32_t *ids;
    size_t count;
    float log_denominator; /* with `ids` */
    const float *named_values;
    const int32_t *named_ids;
    size_t n_named;
};

/* Writes the odds of `token`, which is among the logits, and then those of the `n_likeliest`
 * tokens, which is at most their count. */
void odds_find(const struct logits *logits, int32_t token, size_t n_likeliest,
               struct token_odds *odds);
