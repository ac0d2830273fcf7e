#include "engine/quantise/span.h"

#include "kernels/half.h"

enum { BLOCK_SIZE = 32 };

/* Makes floats' bits compare as the floats do, and undoes that. Extremes of integers vectorise. */
static int32_t reorder(int32_t bits) {
    return bits < 0 ? bits ^ INT32_MAX : bits;
}

static void find_extremes(const float *values, float *least, float *greatest) {
    int32_t low = INT32_MAX, high = INT32_MIN;
    for (size_t i = 0; i < BLOCK_SIZE; i++) {
        const int32_t order = reorder((int32_t)float_bits(values[i]));
        low = order < low ? order : low;
        high = order > high ? order : high;
    }
    *least = float_from_bits((uint32_t)reorder(low));
    *greatest = float_from_bits((uint32_t)reorder(high));
}

/* The first value of the largest magnitude. */
static float find_peak(const float *values) {
    float least, greatest;
    find_extremes(values, &least, &greatest);
    if (greatest != -least)
        return greatest > -least ? greatest : least;
    while (fabsf(*values) != greatest)
        values++;
    return *values;
}

/* The quants come from the exact line, though the block holds it as halves. */
static void round_block(struct value_range quants, const float *restrict values,
                        struct expanded_block *restrict block, float *restrict rounded) {
    const float inverse = isnormal(block->d) ? 1 / block->d : 0;
    const float bias = 0.5F - quants.lowest, top = quants.highest - quants.lowest;
    const float step = half_to_float(half_from_float(block->d));
    const float depth = half_to_float(half_from_float(block->dmin));
    for (size_t i = 0; i < BLOCK_SIZE; i++) {
        const float level = (values[i] + block->dmin) * inverse + bias;
        const int quant = (int)at_most(level, top) + (int)quants.lowest;
        block->quants[i] = (int8_t)quant;
        rounded[i] = step * (float)quant - depth;
    }
}

void span_blocks(const struct grid *grid, const struct format *format, const float *values,
                 size_t n_values, void *blocks, float *rounded) {
    uint8_t *out = blocks;
    for (size_t first = 0; first < n_values; first += BLOCK_SIZE, out += format->block_bytes) {
        struct expanded_block block;
        float least = 0, greatest;
        if (grid_has_offset(grid)) {
            find_extremes(values + first, &least, &greatest);
            block.d = (greatest - least) / grid->quants.highest;
        } else {
            block.d = find_peak(values + first) / grid->quants.lowest;
        }
        block.dmin = -least;
        round_block(grid->quants, values + first, &block, rounded + first);
        grid->pack(&block, out);
    }
}
