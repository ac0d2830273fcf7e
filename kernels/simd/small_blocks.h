/* The formats with blocks of 32. The including file defines MULTIPLY, BLOCK_BYTES, HAS_MINIMUM,
 * N_BITS for an unpacked weight, and VALUES if its nibbles index a table. Weights of 4 and 5 bits
 * without a minimum are centred on half their range. */
enum {
    BLOCK_SIZE = 32,
    N_SUBS = 1,
    NARROW_QUADS = N_BITS == 8 ? 1 : 128 >> N_BITS, /* as many as fit in int16 */
    HAS_EXPONENT = BLOCK_BYTES % 2,
    LEAD_BYTES = HAS_EXPONENT ? 1 : 2 + 2 * HAS_MINIMUM,
};

typedef struct input_32 input;

struct header {
    floats halves[1 + HAS_MINIMUM];
};

/* 2^(e - 128) is subnormal for e < 2, so it is made as the product of two normal numbers. */
INLINE floats read_exponents(const uint8_t *block) {
    const ints exponents = ints_and(ints_load_bytes((const int8_t *)block), ints_splat(255));
    const ints both = ints_add(exponents, ints_splat(2 * 127 - 128)),
               half = ints_shift_right(both, 1);
    return floats_multiply(floats_from_shifted(half, 23),
                           floats_from_shifted(ints_subtract(both, half), 23));
}

INLINE void read_header(const uint8_t *block, struct header *header) {
    UNROLL
    for (int i = 0; i <= HAS_MINIMUM; i++)
        header->halves[i] = HAS_EXPONENT ? read_exponents(block) : packed_half(block, i);
}

INLINE ints read_nibbles(const uint8_t *block, int first_word, int quad) {
    return bytes_field(packed_word(block, LEAD_BYTES, first_word + quad % 4), quad / 4 * 4, 4, 0);
}

INLINE ints read_quad(const uint8_t *block, size_t sub, int quad) {
    (void)sub;
#ifdef VALUES
    static const int8_t values[16] = VALUES;
    ints table = ints_load_table(values);
    table = N_BITS == 8 ? signed_weights(table)
                        : ints_xor(bytes_field(table, 0, 5, 0), bytes_splat(16));
    return bytes_shuffle(table, read_nibbles(block, 0, quad));
#else
    if (N_BITS == 8)
        return signed_weights(packed_word(block, LEAD_BYTES, quad));
    if (N_BITS == 4)
        return read_nibbles(block, 0, quad);
    return ints_or(read_nibbles(block, 1, quad),
                   bytes_field(packed_word(block, LEAD_BYTES, 0), quad, 1, 4));
#endif
}

INLINE ints start_run(ints weights, ints activations, const input *x, size_t sub) {
    (void)x, (void)sub;
    return N_BITS == 8 ? run_start_signed(weights, activations) : run_start(weights, activations);
}

INLINE ints sub_scale(const struct header *header, size_t sub) {
    (void)header, (void)sub;
    return scale_one();
}

INLINE floats block_value(const struct header *header, ints dot, const input *x) {
    if (!HAS_MINIMUM && (N_BITS != 8 || SIGNED_OFFSET != 0))
        dot = ints_subtract(dot, ints_shift_left(ints_splat(x->sum), N_BITS - 1));
    const floats value = floats_multiply(header->halves[0], ints_to_floats(dot));
    return HAS_MINIMUM
               ? floats_fma(header->halves[HAS_MINIMUM], ints_to_floats(ints_splat(x->sum)), value)
               : value;
}

#include "kernels/simd/quantised_loops.h"
