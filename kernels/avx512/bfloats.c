/* Prompt products with BF16 weights, on the BF16 dot product. Only the activations are rounded. */
#include "kernels/lanes.h"
#include "kernels/simd/simd.h"
#include "kernels/tiers.h"

typedef floats pair_sums;

INLINE pair_sums start_sums(void) {
    return floats_splat(0);
}

INLINE pair_sums add_pairs(pair_sums sums, ints weights, ints inputs) {
    return _mm512_dpbf16_ps(sums, (__m512bh)weights, (__m512bh)inputs);
}

INLINE floats finish_sums(pair_sums sums) {
    return sums;
}

INLINE float block_multiplier(float sum_of_squares) {
    return isnan(sum_of_squares) ? NAN : 1; /* rounding could turn a NaN into a number */
}

INLINE ints round_to_bfloats(floats values) {
    const ints bits = floats_bits(values),
               odd = ints_and(ints_shift_right(bits, 16), ints_splat(1));
    return ints_shift_right(ints_add(ints_add(bits, ints_splat(0x7FFF)), odd), 16);
}

INLINE ints round_pair(floats lower, floats upper, floats multiplier) {
    (void)multiplier;
    return ints_or(round_to_bfloats(lower), ints_shift_left(round_to_bfloats(upper), 16));
}

#include "kernels/simd/pair_loops.h"

void avx512_add_bfloats(struct kernels *kernels) {
    kernels->prompts[FORMAT_BF16] = (struct prompt_kernel){multiply, round_inputs};
}
