#include "kernels/blocks.h"
#include "kernels/simd/simd.h"

#define MULTIPLY TIER(multiply_Q6_K)
enum { BLOCK_BYTES = sizeof(struct block_q6_k), SCALE_WORD = 48 };

INLINE floats read_d(const uint8_t *block) {
    return packed_half(block, 0);
}

INLINE ints read_scales(const uint8_t *block, int index) {
    return packed_word(block, 2, SCALE_WORD + index);
}

INLINE ints read_quad(const uint8_t *block, size_t sub, int quad) {
    return folded_quad(&folding_q6_k, block, 2, sub, quad);
}

#include "kernels/simd/centred_blocks.h"
