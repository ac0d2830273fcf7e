/* Q4_K and Q5_K. The including file defines MULTIPLY, BLOCK_BYTES and N_BITS. */
enum {
    BLOCK_SIZE = 256,
    N_SUBS = 8,
    NARROW_QUADS = N_BITS == 4 ? 8 : 4, /* 8 * 2 * 15 * 127 and 4 * 2 * 31 * 127 fit in int16 */
    QUANT_WORD = 3,
};

#define MILDNESS (N_BITS == 4 ? MILD_SIXTEENS : MILD_THIRTY_TWOS)

typedef struct input_256 input;

struct header {
    ints scales[N_SUBS], minimum_pairs[N_SUBS / 2];
    floats d, dmin;
};

/* The scales or the minimums of the first four sub-blocks or the last, a byte each. */
INLINE ints read_four(const uint8_t *block, int is_minimum, bool is_last) {
    const ints word = packed_word(block, 4, is_minimum);
    if (!is_last)
        return bytes_field(word, 0, 6, 0);
    return ints_or(bytes_field(packed_word(block, 4, 2), is_minimum ? 4 : 0, 4, 0),
                   bytes_field(word, 6, 2, 4));
}

#define HAS_READ_SCALE
INLINE ints read_scale(const uint8_t *block, size_t sub) {
    return scale_from_byte(read_four(block, 0, sub >= 4), sub % 4);
}

INLINE void read_header(const uint8_t *block, struct header *header) {
    UNROLL
    for (int sub = 0; sub < N_SUBS; sub++)
        header->scales[sub] = read_scale(block, sub);
    UNROLL
    for (int i = 0; i < N_SUBS / 2; i++)
        header->minimum_pairs[i] = pair_from_bytes(read_four(block, 1, i >= 2), i % 2);
    header->d = packed_half(block, 0);
    header->dmin = packed_half(block, 1);
}

INLINE ints read_quad(const uint8_t *block, size_t sub, int quad) {
    if (N_BITS == 5)
        return folded_quad(&folding_q5_k, block, 4, sub, quad);
    return bytes_field(packed_word(block, 4, QUANT_WORD + sub / 2 * 8 + quad), sub % 2 * 4, 4, 0);
}

INLINE ints block_minimum(const struct header *header, const input *x) {
    ints minimum = ints_splat(0);
    UNROLL
    for (int i = 0; i < N_SUBS / 2; i++)
        minimum =
            pairs_dot_add(minimum, header->minimum_pairs[i], ints_splat_from(x->sums + 2 * i));
    return minimum;
}

#include "kernels/simd/minimum_blocks.h"
