#include "kernels/half.h"
#include "kernels/scalar/scalar.h"

/* Returns the block's scale. Magnitudes compare as integers, so that NaN is the largest. */
static float quantise_block(const float *x, size_t n, int8_t *quants) {
    uint32_t largest = 0;
    for (size_t i = 0; i < n; i++) {
        const uint32_t magnitude = float_bits(x[i]) & 0x7FFFFFFF;
        largest = magnitude > largest ? magnitude : largest;
    }
    const float multiplier = input_multiplier(float_from_bits(largest));
    for (size_t i = 0; i < n; i++)
        quants[i] = (int8_t)(multiplier == 0 ? 0 : lrintf(x[i] * multiplier));
    return float_from_bits(largest) / 127;
}

static void quantise_32(const float *x, size_t n, void *out) {
    for (struct input_32 *block = out; n > 0; block++, x += 32, n -= 32) {
        block->d = quantise_block(x, 32, block->quants);
        block->sum = 0;
        for (size_t i = 0; i < 32; i++)
            block->sum += block->quants[i];
    }
}

static void quantise_256(const float *x, size_t n, void *out) {
    for (struct input_256 *block = out; n > 0; block++, x += 256, n -= 256) {
        *block = (struct input_256){0};
        block->d = quantise_block(x, 256, block->quants);
        block->mildness = input_mildness(block->quants);
        block->large_sixteens = input_large_sixteens(block->quants);
        for (size_t i = 0; i < 256; i++) {
            int16_t *sum = &block->sums[i / 32], *centre = &block->half_centres[i / 16][i / 2 % 2];
            block->centres[i / 16] -= 32 * block->quants[i];
            *sum = (int16_t)(*sum + block->quants[i]);
            *centre = (int16_t)(*centre - 32 * block->quants[i]);
        }
    }
}

void scalar_add_quantisers(struct kernels *kernels) {
    kernels->quantise[INPUT_32] = quantise_32;
    kernels->quantise[INPUT_256] = quantise_256;
}
