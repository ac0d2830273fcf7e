/* A format whose weights lie on even steps. A block is one or more runs of weights, and each run
 * has a line: a weight is step * quant + offset. */
#pragma once

#include <math.h>

#include "engine/quantise/pack.h"

struct value_range {
    float lowest, highest;
};

struct grid {
    block_packer *pack;
    size_t run_size; /* 16 or 32 */
    struct value_range
        quants; /* from 0 if there is an offset; else around 0, with one more below */

    /* The rest is for K formats. */
    struct value_range scales; /* a step is one of these times d, and an offset one times -dmin */
    /* The search starts from this many lines, spread over `overshoot`: the number of steps by which
     * an end of the run reaches beyond the quants. */
    unsigned n_starts;
    struct value_range overshoot;
};

/* `n_values` is a multiple of the block size, and a block's bytes depend on its own values alone.
 * `rounded` gets the values as the blocks hold them. */
typedef void grid_encoder(const struct grid *grid, const struct format *format, const float *values,
                          size_t n_values, void *blocks, float *rounded);

static inline bool grid_has_offset(const struct grid *grid) {
    return grid->quants.lowest == 0;
}

static inline float at_most(float value, float limit) {
    return value < limit ? value : limit;
}

static inline float at_least(float value, float limit) {
    return value > limit ? value : limit;
}

/* The nearest whole number in the range. A float of this size has no bits left for a fraction. */
static inline float round_into(float value, struct value_range range) {
    const float shift = 0x1.8p23F;
    const float shifted = at_most(at_least(value, range.lowest), range.highest) + shift;
    return shifted - shift;
}

/* 0 for a size far below any that a half can scale to, so that nothing overflows. */
static inline float reciprocal(float size) {
    return fabsf(size) > 1e-15F ? 1 / size : 0;
}
