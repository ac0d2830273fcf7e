#include "engine/convert/encode.h"

#include <math.h>

#include "engine/base/numbers.h"
#include "kernels/blocks.h"
#include "kernels/half.h"

static void encode_f32(const float *values, size_t n_values, void *blocks) {
    memcpy(blocks, values, n_values * sizeof *values);
}

static void encode_f16(const float *values, size_t n_values, void *blocks) {
    uint16_t *halves = blocks;
    for (size_t i = 0; i < n_values; i++)
        halves[i] = half_from_float(values[i]);
}

static void encode_bf16(const float *values, size_t n_values, void *blocks) {
    uint16_t *bfloats = blocks;
    for (size_t i = 0; i < n_values; i++)
        bfloats[i] = bfloat_from_float(values[i]);
}

static void encode_q8_0(const float *values, size_t n_values, void *blocks) {
    struct block_q8_0 *block = blocks;
    const size_t block_size = COUNT_OF(block->quants);
    for (const float *end = values + n_values; values < end; values += block_size, block++) {
        float largest = 0;
        for (size_t i = 0; i < block_size; i++)
            largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
        const float scale = largest / 127, inverse = isnormal(scale) ? 1 / scale : 0;
        block->d = half_from_float(scale);
        for (size_t i = 0; i < block_size; i++)
            block->quants[i] = (int8_t)roundf(values[i] * inverse);
    }
}

const struct encoder encoders[CONVERT_AUTO] = {
    [CONVERT_F32] = {FORMAT_F32, 0, INFINITY, encode_f32},
    [CONVERT_F16] = {FORMAT_F16, 1, 65520, encode_f16},
    [CONVERT_BF16] = {FORMAT_BF16, 32, 0x1.FFp127F, encode_bf16},
    [CONVERT_Q8_0] = {FORMAT_Q8_0, 7, 65504 * 127, encode_q8_0},
};
