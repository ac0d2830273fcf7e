/* The best k of any number of scores, in bounded memory. They are offered in the order of their
 * numbers, and stay in it. Ties go to the lower number, and NaN counts as -infinity, so the best of
 * some parts' best are the best of the whole. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct candidate {
    uint32_t merit; /* its score's place among all floats, above 0 */
    uint32_t number;
};

struct best_candidates {
    struct candidate *items; /* room for 2k */
    size_t k, count;
    uint32_t bar; /* the merit that another must beat; 0 at first */
};

/* The scores have consecutive numbers. */
void best_offer_scores(struct best_candidates *best, const float *scores, size_t n,
                       uint32_t first_number);
/* Any with a merit of 0 are passed over. */
void best_offer(struct best_candidates *best, const struct candidate *offered, size_t n);

/* Leaves at most k. */
void best_cut(struct best_candidates *best);

/* Writes k floats: the numbers of the best in rising order, and then -1. */
void best_write(struct best_candidates *best, float *out);
