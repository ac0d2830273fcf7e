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

/* Gives -infinity to the logits that are more than `n` standard deviations below the best. */
void candidates_mask_far(struct token_candidates *candidates, float n);

/* Keeps the `k` best, best first. `k` is at least 1. */
void candidates_keep_top_k(struct token_candidates *candidates, size_t k);

/* Keeps those whose surprise is nearest to the entropy, nearest first, until their probabilities
 * add up to more than `typical_p`. `spare` has room for as many as there are. */
void candidates_keep_typical(struct token_candidates *candidates, float typical_p,
                             struct token_candidate *spare);

/* Applies top-p and min-p. With top_p below 1 the rest are best first; otherwise they keep their
 * order. The best one always stays. */
void candidates_keep_likely(struct token_candidates *candidates, float top_p, float min_p);

/* XTC: of those with a probability of at least `threshold`, keeps only the worst. All are then best
 * first. */
void candidates_drop_top(struct token_candidates *candidates, float threshold);

/* Sorts them best first, and returns their entropy as a share of the most that it could be. There
 * are at least two. */
float candidates_spread(struct token_candidates *candidates);

/* The id at the fraction `uniform` of the running sum of softmax(logits / temperature). At a
 * temperature of 0 it is the best. */
int32_t candidates_draw(const struct token_candidates *candidates, float temperature,
                        double uniform);
