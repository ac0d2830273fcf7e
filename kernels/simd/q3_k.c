#include "kernels/blocks.h"
#include "kernels/simd/simd.h"

#define MULTIPLY TIER(multiply_Q3_K)
enum { BLOCK_BYTES = sizeof(struct block_q3_k), LOW_WORD = 8, SCALE_WORD = 24 };

/* Weights unpack to 8 times their value, which centres them on 32. */
INLINE floats read_d(const uint8_t *block) {
    return floats_multiply(packed_half(block, 0), floats_splat(1 / 8.0F));
}

INLINE ints read_scales(const uint8_t *block, int index) {
    const ints nibbles = packed_word(block, 2, SCALE_WORD + index % 2);
    const ints tops = packed_word(block, 2, SCALE_WORD + 2);
    return bytes_less_32(
        ints_or(bytes_field(nibbles, index / 2 * 4, 4, 0), bytes_field(tops, 2 * index, 2, 4)));
}

INLINE ints read_quad(const uint8_t *block, size_t sub, int quad) {
    const size_t run = sub / 2, in_run = sub % 2 * 4 + quad;
    const ints low = packed_word(block, 2, LOW_WORD + run / 4 * 8 + in_run);
    return ints_or(bytes_field(low, run % 4 * 2, 2, 3),
                   bytes_field(packed_word(block, 2, in_run), run, 1, 5));
}

#include "kernels/simd/centred_blocks.h"
