#include "kernels/half.h"
#include "kernels/simd/simd.h"
#include "kernels/tiers.h"

static float largest_magnitude(const float *x, size_t n) {
    uint32x4_t most = vdupq_n_u32(0);
    for (size_t i = 0; i < n; i += 4)
        most = vmaxq_u32(most, vreinterpretq_u32_f32(vabsq_f32(vld1q_f32(x + i))));
    return float_from_bits(vmaxvq_u32(most));
}

INLINE int16x4_t round_4(const float *x, float multiplier) {
    return vmovn_s32(vcvtnq_s32_f32(vmulq_n_f32(vld1q_f32(x), multiplier)));
}

/* Stores 16 quants. Returns the sum of those at 0 and 1 modulo 4, and the sum of the rest. */
INLINE int32x2_t store_16(const float *x, float multiplier, int8_t *quants) {
    int16x4_t sums = vdup_n_s16(0); /* a product with 0 is 0 or NaN, and both round to 0 */
    UNROLL
    for (size_t i = 0; i < 16; i += 8) {
        const int16x4_t low = round_4(x + i, multiplier), high = round_4(x + i + 4, multiplier);
        vst1_s8(quants + i, vmovn_s16(vcombine_s16(low, high)));
        sums = vadd_s16(sums, vadd_s16(low, high));
    }
    return vpaddl_s16(sums);
}

static void quantise_32(const float *x, size_t n, void *out) {
    for (struct input_32 *block = out; n > 0; block++, x += 32, n -= 32) {
        const float largest = largest_magnitude(x, 32), multiplier = input_multiplier(largest);
        block->d = largest / 127;
        block->sum = vaddv_s32(store_16(x, multiplier, block->quants)) +
                     vaddv_s32(store_16(x + 16, multiplier, block->quants + 16));
    }
}

static void quantise_256(const float *x, size_t n, void *out) {
    for (struct input_256 *block = out; n > 0; block++, x += 256, n -= 256) {
        const float largest = largest_magnitude(x, 256), multiplier = input_multiplier(largest);
        block->d = largest / 127;
        for (size_t i = 0; i < 16; i++) {
            const int32x2_t sums = store_16(x + 16 * i, multiplier, block->quants + 16 * i);
            block->half_centres[i][0] = (int16_t)(-32 * vget_lane_s32(sums, 0));
            block->half_centres[i][1] = (int16_t)(-32 * vget_lane_s32(sums, 1));
            block->centres[i] = -32 * vaddv_s32(sums);
            block->sums[i / 2] = (int16_t)(vaddv_s32(sums) + (i % 2 ? block->sums[i / 2] : 0));
        }
        block->mildness = input_mildness(block->quants);
        block->large_sixteens = input_large_sixteens(block->quants);
    }
}

void neon_add_quantisers(struct kernels *kernels) {
    kernels->quantise[INPUT_32] = quantise_32;
    kernels->quantise[INPUT_256] = quantise_256;
}
