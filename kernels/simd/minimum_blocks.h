/* Q2_K, Q4_K and Q5_K: unsigned weights, with a scale and a minimum for each sub-block. The header
 * has `scales`, `d` and `dmin`, and block_minimum(header, x) gives what `dmin` multiplies. */
INLINE ints start_run(ints weights, ints activations, const input *x, size_t sub) {
    (void)x, (void)sub;
    return run_start(weights, activations);
}

INLINE ints sub_scale(const struct header *header, size_t sub) {
    return header->scales[sub];
}

INLINE floats block_value(const struct header *header, ints dot, const input *x) {
    return floats_fnma(header->dmin, ints_to_floats(block_minimum(header, x)),
                       floats_multiply(header->d, ints_to_floats(dot)));
}

#include "kernels/simd/quantised_loops.h"
