#include "kernels/blocks.h"
#include "kernels/simd/simd.h"

#define MULTIPLY TIER(multiply_Q6_K)
enum { BLOCK_BYTES = sizeof(struct block_q6_k), HIGH_WORD = 32, SCALE_WORD = 48 };

INLINE floats read_d(const uint8_t *block) {
    return packed_half(block, 0);
}

INLINE ints read_scales(const uint8_t *block, int index) {
    return packed_word(block, 2, SCALE_WORD + index);
}

INLINE ints read_quad(const uint8_t *block, int sub, int quad) {
    const int half = sub / 8, in_half = sub % 8 * 4 + quad;
    const ints low = packed_word(block, 2, half * 16 + in_half % 16);
    const ints high = packed_word(block, 2, HIGH_WORD + half * 8 + in_half % 8);
    return ints_or(bytes_field(low, in_half / 16 * 4, 4, 0),
                   bytes_field(high, in_half / 8 * 2, 2, 4));
}

#include "kernels/simd/centred_blocks.h"
