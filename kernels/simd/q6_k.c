#include "kernels/blocks.h"
#include "kernels/simd/simd.h"

#define MULTIPLY TIER(multiply_Q6_K)

enum {
    BLOCK_BYTES = sizeof(struct block_q6_k),
    BLOCK_SIZE = 256,
    N_SUBS = 16,
    /* A run starts from -32 times its activations, so it ends as the sum over centred weights, and
     * 4 * 2 * 32 * 127 fits in int16. */
    RUN_QUADS = 4,
    HIGH_WORD = 32,
    SCALE_WORD = 48,
};

typedef struct input_256 input;

struct header {
    ints scales[N_SUBS];
    floats d;
};

INLINE void read_header(const uint8_t *block, struct header *header) {
    UNROLL
    for (int sub = 0; sub < N_SUBS; sub++)
        header->scales[sub] =
            scale_from_signed_byte(packed_word(block, 1, SCALE_WORD + sub / 4), sub % 4);
    header->d = packed_half(block, 0);
}

INLINE ints read_quad(const uint8_t *block, int sub, int quad) {
    const int half = sub / 8, in_half = sub % 8 * 4 + quad;
    const ints low = packed_word(block, 1, half * 16 + in_half % 16);
    const ints high = packed_word(block, 1, HIGH_WORD + half * 8 + in_half % 8);
    return ints_or(bytes_field(low, in_half / 16 * 4, 4, 0),
                   bytes_field(high, in_half / 8 * 2, 2, 4));
}

INLINE ints start_run(ints weights, ints activations, const input *x, int sub) {
    return run_add(run_from_pairs(ints_splat_from(x->centres[sub])), weights, activations);
}

INLINE ints sub_scale(const struct header *header, int sub) {
    return header->scales[sub];
}

INLINE floats block_value(const struct header *header, ints dot, const input *x) {
    (void)x;
    return floats_multiply(header->d, ints_to_floats(dot));
}

#include "kernels/simd/quantised_loops.h"
