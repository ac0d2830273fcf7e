#include "engine/quantise/direct.h"

#include <math.h>

#include "kernels/blocks.h"
#include "kernels/half.h"
#include "kernels/numbers.h"

enum { BLOCK_SIZE = 32 };

void encode_f32(const float *values, size_t n_values, void *blocks) {
    memcpy(blocks, values, n_values * sizeof *values);
}

void encode_f16(const float *values, size_t n_values, void *blocks) {
    uint16_t *halves = blocks;
    for (size_t i = 0; i < n_values; i++)
        halves[i] = half_from_float(values[i]);
}

void encode_bf16(const float *values, size_t n_values, void *blocks) {
    uint16_t *bfloats = blocks;
    for (size_t i = 0; i < n_values; i++)
        bfloats[i] = bfloat_from_float(values[i]);
}

/* Magnitudes are in the order of their bits, and a maximum of integers vectorises. */
static float largest_magnitude(const float *values) {
    int32_t largest = 0;
    for (size_t i = 0; i < BLOCK_SIZE; i++) {
        const int32_t bits = (int32_t)float_bits(fabsf(values[i]));
        largest = bits > largest ? bits : largest;
    }
    return float_from_bits((uint32_t)largest);
}

/* As roundf, without a call. Adding a whole half would carry the float just below 0.5 up to 1. */
static int32_t round_away(float value) {
    return (int32_t)(value + copysignf(0x1.FFFFFEp-2F, value));
}

void encode_q8_0(const float *values, size_t n_values, void *blocks) {
    struct block_q8_0 *block = blocks;
    for (const float *end = values + n_values; values < end; values += BLOCK_SIZE, block++) {
        const float scale = largest_magnitude(values) / 127;
        const float inverse = isnormal(scale) ? 1 / scale : 0;
        block->d = half_from_float(scale);
        for (size_t i = 0; i < BLOCK_SIZE; i++)
            block->quants[i] = (int8_t)round_away(values[i] * inverse);
    }
}

/* Rounds a block to its exponent, and returns the squared error in units of its scale. */
static float round_mxfp4(const float *values, struct block_mxfp4 *block) {
    static const float levels[] = MXFP4_VALUES; /* the second half is the first, negated */
    const float inverse = float_from_bits((255U - block->exponent) << 23);
    float misses[BLOCK_SIZE], error = 0;
    int32_t nibbles[BLOCK_SIZE];
    for (size_t i = 0; i < BLOCK_SIZE; i++) {
        const float size = fabsf(values[i]) * inverse;
        misses[i] = size;
        nibbles[i] = values[i] < 0 ? 8 : 0;
        for (size_t next = 1; next < COUNT_OF(levels) / 2; next++) {
            const bool is_nearer = size > (levels[next - 1] + levels[next]) / 2;
            nibbles[i] += is_nearer;
            misses[i] -= is_nearer ? levels[next] - levels[next - 1] : 0;
        }
    }
    for (size_t i = 0; i < sizeof block->low; i++) {
        block->low[i] = (uint8_t)(nibbles[i] | nibbles[i + 16] << 4);
        error += misses[i] * misses[i] + misses[i + 16] * misses[i + 16];
    }
    return error;
}

/* The levels end at 12. One exponent puts the peak between 8 and 16, and the next clips nothing. */
void encode_mxfp4(const float *values, size_t n_values, void *blocks) {
    struct block_mxfp4 *block = blocks;
    for (const float *end = values + n_values; values < end; values += BLOCK_SIZE, block++) {
        const size_t exponent = max_size(float_bits(largest_magnitude(values)) >> 23, 4) - 2;
        struct block_mxfp4 coarser = {.exponent = (uint8_t)(exponent + 1)};
        block->exponent = (uint8_t)exponent;
        if (4 * round_mxfp4(values, &coarser) < round_mxfp4(values, block))
            *block = coarser;
    }
}
