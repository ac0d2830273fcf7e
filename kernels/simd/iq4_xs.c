#include "kernels/blocks.h"
#include "kernels/simd/simd.h"

#define MULTIPLY TIER(multiply_IQ4_XS)
enum { BLOCK_BYTES = sizeof(struct block_iq4_xs), BLOCK_SIZE = 256, N_SUBS = 8, NARROW_QUADS = 1 };

typedef struct input_256 input;

struct header {
    ints scales[N_SUBS];
    floats d;
};

INLINE void read_header(const uint8_t *block, struct header *header) {
    /* Byte i of `tops` gets the top bits of scales 2i and 2i + 1. */
    ints tops = ints_load_shorts(block + PACKED_HALF_BYTES);
    tops = ints_and(ints_or(tops, ints_shift_left(tops, 8)), ints_splat(0x00FF00FF));
    tops = ints_or(tops, ints_shift_left(tops, 4));
    UNROLL
    for (int sub = 0; sub < N_SUBS; sub++) {
        const ints nibbles = bytes_field(packed_word(block, 4, 0), sub % 2 * 4, 4, 0);
        const ints scales = bytes_less_32(ints_or(nibbles, bytes_field(tops, sub % 2 * 2, 2, 4)));
        header->scales[sub] = scale_from_signed_byte(scales, sub / 2);
    }
    header->d = packed_half(block, 0);
}

INLINE ints read_quad(const uint8_t *block, size_t sub, int quad) {
    static const int8_t values[16] = IQ4_VALUES;
    const ints word = packed_word(block, 4, 1 + sub * 4 + quad % 4);
    return bytes_shuffle(signed_weights(ints_load_table(values)),
                         bytes_field(word, quad / 4 * 4, 4, 0));
}

INLINE ints start_run(ints weights, ints activations, const input *x, size_t sub) {
    if (SIGNED_OFFSET)
        return run_add(ints_splat(-SIGNED_OFFSET * x->sums[sub]), weights, activations);
    return run_start_signed(weights, activations);
}

INLINE ints sub_scale(const struct header *header, size_t sub) {
    return header->scales[sub];
}

INLINE floats block_value(const struct header *header, ints dot, const input *x) {
    (void)x;
    return floats_multiply(header->d, ints_to_floats(dot));
}

#include "kernels/simd/quantised_loops.h"
