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

INLINE void read_header(const uint8_t *block, struct header *header) {
    const ints shared = packed_word(block, 4, 2);
    UNROLL
    for (int is_minimum = 0; is_minimum < 2; is_minimum++) {
        const ints word = packed_word(block, 4, is_minimum);
        const ints fours[2] = {
            bytes_field(word, 0, 6, 0),
            ints_or(bytes_field(shared, 4 * is_minimum, 4, 0), bytes_field(word, 6, 2, 4)),
        };
        UNROLL
        for (int sub = 0; sub < N_SUBS; sub++)
            if (is_minimum)
                header->minimum_pairs[sub / 2] = pair_from_bytes(fours[sub / 4], sub / 2 % 2);
            else
                header->scales[sub] = scale_from_byte(fours[sub / 4], sub % 4);
    }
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
