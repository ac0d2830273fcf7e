#include "kernels/nibbles.h"

#include <math.h>

#include "kernels/half.h"
#include "kernels/numbers.h"

enum { BLOCK = NIBBLES_BLOCK, LANES = 4 }; /* the loops suit any processor's basic vectors */

static void mix_halves(float *restrict low, float *restrict high, size_t n) {
    for (size_t i = 0; i < n; i += LANES)
        for (size_t lane = i; lane < i + LANES; lane++) {
            const float a = low[lane], b = high[lane];
            low[lane] = a + b;
            high[lane] = a - b;
        }
}

void nibbles_spread(float *x, size_t n) {
    const size_t run = n & -n;
    const float factor = 1 / sqrtf((float)run);
    for (float *four = x; four < x + n; four += LANES) {
        const float a = four[0] + four[1], b = four[0] - four[1];
        const float c = four[2] + four[3], d = four[2] - four[3];
        four[0] = (a + c) * factor;
        four[1] = (b + d) * factor;
        four[2] = (a - c) * factor;
        four[3] = (b - d) * factor;
    }
    for (size_t half = LANES; half < run; half *= 2)
        for (size_t first = 0; first < n; first += 2 * half)
            mix_halves(x + first, x + first + half, half);
}

/* Magnitudes compare as integers, so that NaN is the largest. */
static float find_extreme(const float *x) {
    uint32_t largest = 0;
    for (size_t i = 0; i < BLOCK; i++) {
        const uint32_t rotated = float_bits(x[i]) << 1 | float_bits(x[i]) >> 31;
        largest = rotated > largest ? rotated : largest;
    }
    return float_from_bits(largest >> 1 | largest << 31);
}

static float dot(const float *a, const float *b) {
    float sums[LANES] = {0};
    for (size_t i = 0; i < BLOCK; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static void round_at(const float *restrict units, float reach, float *restrict quants) {
    const float rounder = 0x1.8p23F; /* a sum with it has no bits left for a fraction */
    for (size_t i = 0; i < BLOCK; i++) {
        const int32_t whole = (int32_t)(units[i] * reach + rounder - rounder);
        quants[i] = (float)(whole < -8 ? -8 : whole > 7 ? 7 : whole);
    }
}

/* Rounds a few numbers the other way, for as long as that lowers the squared error. The error along
 * the probe counts PROBE_WEIGHT times more, so numbers that lay near a tie make up for it. */
static void steer(const float *units, float scale, const float *probe, float *quants) {
    enum { PROBE_WEIGHT = 16, MOST_CHANGES = 6 };
    float errors[BLOCK], costs[BLOCK];
    for (size_t i = 0; i < BLOCK; i++)
        errors[i] = units[i] / scale - quants[i];
    const float weight = PROBE_WEIGHT / dot(probe, probe);
    for (int n_changes = 0; n_changes < MOST_CHANGES; n_changes++) {
        const float along = dot(errors, probe);
        for (size_t i = 0; i < BLOCK; i++)
            costs[i] = 1 - 2 * fabsf(errors[i]) +
                       weight * probe[i] * (probe[i] - copysignf(2, errors[i]) * along);
        size_t best = BLOCK;
        float least = 0;
        for (size_t i = 0; i < BLOCK; i++)
            if (costs[i] < least && quants[i] != (signbit(errors[i]) ? -8.0F : 7.0F)) {
                least = costs[i];
                best = i;
            }
        if (best == BLOCK)
            return;
        const float step = copysignf(1, errors[best]);
        quants[best] += step;
        errors[best] -= step;
    }
}

/* The number of largest magnitude goes to about -8, on the side that has one more step. Of some
 * such roundings, the one whose direction is nearest to the block's is kept. Its scale leaves no
 * error in that direction, where a least-squares one would make every score a little too small. */
float nibbles_round(const float x[NIBBLES_BLOCK], const float *probe,
                    uint8_t pairs[NIBBLES_BLOCK / 2]) {
    static const float reaches[] = {8, 7, 7.5F, 8.5F};
    const float extreme = find_extreme(x);
    if (!isfinite(extreme) || fabsf(extreme) < 0x1p-30F) { /* no half is so small */
        memset(pairs, 0, BLOCK / 2);
        return extreme;
    }
    const float inverse = -1 / extreme;
    float units[BLOCK], quants[COUNT_OF(reaches)][BLOCK], best_fit = 0, best_scale = 0;
    size_t best = 0;
    for (size_t i = 0; i < BLOCK; i++)
        units[i] = x[i] * inverse;
    for (size_t trial = 0; trial < COUNT_OF(reaches); trial++) {
        round_at(units, reaches[trial], quants[trial]);
        const float along = dot(units, quants[trial]);
        const float fit = along * along / dot(quants[trial], quants[trial]);
        if (fit > best_fit) {
            best = trial;
            best_fit = fit;
            best_scale = dot(units, units) / along;
        }
    }
    if (probe)
        steer(units, best_scale, probe, quants[best]);
    for (size_t i = 0; i < BLOCK / 2; i++)
        pairs[i] = (uint8_t)(((uint32_t)(int32_t)quants[best][i] & 15) |
                             (uint32_t)(int32_t)quants[best][i + BLOCK / 2] << 4);
    return -extreme * best_scale;
}
