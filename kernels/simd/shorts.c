/* Prompt products with F16 and BF16 weights, in 16-bit integers.
 *
 * A block of either side is scaled to a length just under 2^15, so that no sum can overflow.
 * Rounding then moves it by about 1e-4 of its length, half of what rounding to F16 does. */
#include "kernels/lanes.h"
#include "kernels/simd/simd.h"
#include "kernels/tiers.h"

typedef ints pair_sums;

INLINE pair_sums start_sums(void) {
    return ints_splat(0);
}

INLINE pair_sums add_pairs(pair_sums sums, ints weights, ints inputs) {
    return ints_pin(pairs_dot_add(sums, weights, inputs));
}

INLINE floats finish_sums(pair_sums sums) {
    return ints_to_floats(sums);
}

INLINE float block_multiplier(float sum_of_squares) {
    return 32700 / sqrtf(sum_of_squares + 1e-30F);
}

/* Adding 1.5 * 2^23 leaves the nearest integer in a float's lowest bits. */
INLINE ints round_pair(floats lower, floats upper, floats multiplier) {
    const floats rounder = floats_splat(0x1.8p23F);
    return ints_or(
        ints_and(floats_bits(floats_fma(lower, multiplier, rounder)), ints_splat(0xFFFF)),
        ints_shift_left(floats_bits(floats_fma(upper, multiplier, rounder)), 16));
}

#include "kernels/simd/pair_loops.h"

void TIER(add_shorts)(struct kernels *kernels) {
    kernels->prompts[FORMAT_F16] = kernels->prompts[FORMAT_BF16] =
        (struct prompt_kernel){multiply, round_inputs};
}
