/* The best k of any number of scores, in bounded memory. Ties go to the lower number, and NaN
 * counts as -infinity, so the result does not depend on the order in which they are offered. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A score and its number, such that the better of two is the larger. None is 0. */
typedef uint64_t candidate;

candidate candidate_of(float score, uint32_t number);

struct best_candidates {
    candidate *items; /* room for 2k */
    size_t k, count;
    candidate bar; /* what another must beat; 0 at first */
};

void best_offer(struct best_candidates *best, candidate offered);

/* Leaves at most k. */
void best_cut(struct best_candidates *best);

/* Writes k floats: the numbers of the best in rising order, and then -1. This ends its use. */
void best_write(struct best_candidates *best, float *out);
