#include "kernels/blocks.h"
#include "kernels/simd/simd.h"

#define MULTIPLY TIER(multiply_Q2_K)
enum {
    BLOCK_BYTES = sizeof(struct block_q2_k),
    BLOCK_SIZE = 256,
    N_SUBS = 16,
    NARROW_QUADS = 4,
    LOW_WORD = 4,
};

#define MILDNESS MILD_SIXTEENS

typedef struct input_256 input;

struct header {
    ints scales[N_SUBS], minimums[N_SUBS];
    floats d, dmin;
};

INLINE void read_header(const uint8_t *block, struct header *header) {
    UNROLL
    for (int sub = 0; sub < N_SUBS; sub++) {
        const ints word = packed_word(block, 4, sub / 4);
        header->scales[sub] = scale_from_byte(bytes_field(word, 0, 4, 0), sub % 4);
        header->minimums[sub] = scale_from_byte(bytes_field(word, 4, 4, 0), sub % 4);
    }
    header->d = packed_half(block, 0);
    /* The minimums meet the activations' centres, which are -32 times their sums. */
    header->dmin = floats_multiply(packed_half(block, 1), floats_splat(-1 / 32.0F));
}

INLINE ints read_quad(const uint8_t *block, size_t sub, int quad) {
    const ints word = packed_word(block, 4, LOW_WORD + sub / 8 * 8 + sub % 2 * 4 + quad);
    return bytes_field(word, sub / 2 % 4 * 2, 2, 0);
}

INLINE ints block_minimum(const struct header *header, const input *x) {
    ints minimum = ints_splat(0);
    UNROLL
    for (int sub = 0; sub < N_SUBS; sub++)
        minimum = ints_pin(run_finish(minimum, run_from_centre(x, sub), header->minimums[sub]));
    return minimum;
}

#include "kernels/simd/minimum_blocks.h"
