/* Whether a candidate stays cannot be predicted, so the loops here do not branch on it. */
#include "kernels/selection.h"

#include <math.h>

#include "kernels/half.h"

#define SIGN UINT32_C(0x80000000)

enum { DIGIT_BITS = 8, N_DIGITS = 1 << DIGIT_BITS };

static uint32_t merit_of(float score) {
    const uint32_t bits = float_bits(isnan(score) ? -INFINITY : score + 0); /* -0 becomes 0 */
    return bits ^ (SIGN | (0 - (bits >> 31)));
}

/* Finds the merit of the k-th best, a digit at a time, and how many with just that merit stay. */
static uint32_t find_bar(const struct best_candidates *best, size_t *n_tied) {
    uint32_t bar = 0;
    *n_tied = best->k;
    for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        uint32_t counts[N_DIGITS] = {0}, digit = N_DIGITS - 1;
        for (size_t i = 0; i < best->count; i++) {
            const uint32_t rest = (best->items[i].merit ^ bar) >> shift;
            counts[rest % N_DIGITS] += rest < N_DIGITS;
        }
        while (counts[digit] < *n_tied)
            *n_tied -= counts[digit--];
        bar |= digit << shift;
    }
    return bar;
}

void best_cut(struct best_candidates *best) {
    if (best->count <= best->k)
        return;
    size_t n_tied, n_kept = 0;
    const uint32_t bar = find_bar(best, &n_tied);
    for (size_t i = 0; i < best->count; i++) {
        const struct candidate item = best->items[i];
        best->items[n_kept] = item;
        n_kept += item.merit > bar;
        if (item.merit == bar && n_tied > 0) {
            n_kept++;
            n_tied--;
        }
    }
    best->count = n_kept;
    best->bar = bar;
}

static inline void offer(struct best_candidates *best, struct candidate offered) {
    best->items[best->count] = offered;
    best->count += offered.merit > best->bar;
    if (best->count == 2 * best->k)
        best_cut(best);
}

void best_offer_scores(struct best_candidates *best, const float *scores, size_t n,
                       uint32_t first_number) {
    for (uint32_t i = 0; i < n; i++)
        offer(best, (struct candidate){.merit = merit_of(scores[i]), .number = first_number + i});
}

void best_offer(struct best_candidates *best, const struct candidate *offered, size_t n) {
    for (size_t i = 0; i < n; i++)
        offer(best, offered[i]);
}

void best_write(struct best_candidates *best, float *out) {
    best_cut(best);
    for (size_t i = 0; i < best->k; i++)
        out[i] = i < best->count ? (float)best->items[i].number : -1;
}
