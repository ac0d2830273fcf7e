/* The formats with blocks of 32. The including file defines MULTIPLY, BLOCK_BYTES, N_BITS and
 * HAS_MINIMUM. Those of 4 and 5 bits without a minimum are centred on half their range. */
enum {
    BLOCK_SIZE = 32,
    N_SUBS = 1,
    RUN_QUADS = N_BITS == 4   ? 8
                : N_BITS == 5 ? 4
                              : 1, /* as many as fit in int16 */
    N_HALVES = 1 + HAS_MINIMUM,
};

typedef struct input_32 input;

struct header {
    floats halves[N_HALVES];
};

INLINE void read_header(const uint8_t *block, struct header *header) {
    UNROLL
    for (int i = 0; i < N_HALVES; i++)
        header->halves[i] = packed_half(block, i);
}

INLINE ints read_quad(const uint8_t *block, int sub, int quad) {
    (void)sub;
    if (N_BITS == 8)
        return packed_word(block, N_HALVES, quad);
    const ints word = packed_word(block, N_HALVES, (N_BITS == 5) + quad % 4);
    const ints low = bytes_field(word, quad / 4 * 4, 4, 0);
    return N_BITS == 4 ? low
                       : ints_or(low, bytes_field(packed_word(block, N_HALVES, 0), quad, 1, 4));
}

INLINE ints start_run(ints weights, ints activations, const input *x, int sub) {
    (void)x, (void)sub;
    return N_BITS == 8 ? run_start_signed(weights, activations) : run_start(weights, activations);
}

INLINE ints sub_scale(const struct header *header, int sub) {
    (void)header, (void)sub;
    return scale_one();
}

INLINE floats block_value(const struct header *header, ints dot, const input *x) {
    if (!HAS_MINIMUM && N_BITS != 8)
        dot = ints_subtract(dot, ints_shift_left(ints_splat(x->sum), N_BITS - 1));
    const floats value = floats_multiply(header->halves[0], ints_to_floats(dot));
    return HAS_MINIMUM
               ? floats_fma(header->halves[N_HALVES - 1], ints_to_floats(ints_splat(x->sum)), value)
               : value;
}

#include "kernels/simd/quantised_loops.h"
