/* Runs for an instruction set whose run_add sums four byte products straight into 32 bits. */
#pragma once

#include "kernels/simd/bytes.h"

enum { RUNS_ARE_WIDE = 1 };

INLINE ints run_start(ints weights, ints activations) {
    return run_add(ints_zero(), weights, activations);
}

INLINE ints run_start_signed(ints weights, ints activations) {
    return run_start(weights, activations);
}

INLINE ints run_from_centre(const struct input_256 *x, size_t sixteen) {
    return ints_splat(x->centres[sixteen]);
}

INLINE ints run_finish(ints dot, ints run, ints scale) {
    return ints_add(dot, ints_multiply(run, scale));
}

INLINE ints scale_one(void) {
    return ints_splat(1);
}

INLINE ints scale_from_byte(ints bytes, int index) {
    return spread_byte(bytes, index, 0x80808000);
}

INLINE ints scale_from_signed_byte(ints bytes, int index) {
    return ints_shift_right_signed(ints_shift_left(bytes, 24 - 8 * index), 24);
}
