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

INLINE void run_centres(const int8_t activations[32], int offset, int32_t centres[8]) {
    for (int first = 0; first < 32; first += 16) {
        int16_t sum = 0;
        for (int i = first; i < first + 16; i++)
            sum = (int16_t)(sum + activations[i]);
        centres[first / 4] = -offset * sum;
    }
}

INLINE ints run_finish(ints dot, ints run, ints scale) {
    return ints_add(dot, ints_multiply(run, scale));
}

INLINE ints scale_one(void) {
    return ints_splat(1);
}

/* With a table, `index` need not be a constant. */
INLINE ints scale_from_byte(ints bytes, size_t index) {
#define PICK(n) \
    { 0x80808000 + (n), 0x80808004 + (n), 0x80808008 + (n), 0x8080800C + (n) }
    static const uint32_t orders[4][4] = {PICK(0), PICK(1), PICK(2), PICK(3)};
    return bytes_shuffle(bytes, ints_load_table(orders[index]));
}

INLINE ints scale_from_signed_byte(ints bytes, int index) {
    return ints_shift_right_signed(ints_shift_left(bytes, 24 - 8 * index), 24);
}
