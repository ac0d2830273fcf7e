/* The tokens that may still be picked, and the steps that narrow them down.
 *
 * "Best first" means by falling logit, ties going to the lower id. No logit is NaN. Sums have
 * llama.cpp's precision and order, on which the token drawn for a given seed depends. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct token_candidate {
    int32_t id;
    float logit;
};

struct token_candidates {
    struct token_candidate *items; /* borrowed */
    size_t count;
};

/* Keeps the `k` best, best first. `k` is at least 1. */
void candidates_keep_top_k(struct token_candidates *candidates, size_t k);

/* Applies top-p and min-p. With top_p below 1 the rest are best first; otherwise they keep their
 * order. The best one always stays. */
void candidates_keep_likely(struct token_candidates *candidates, float top_p, float min_p);

/* The id at the fraction `uniform` of the running sum of softmax(logits / temperature). */
int32_t candidates_draw(const struct token_candidates *candidates, float temperature,
                        double uniform);
