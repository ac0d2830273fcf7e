/* Q3_K and Q6_K: sixteen signed scales, and weights that unpack to 6 bits, centred on 32. The
 * including file defines MULTIPLY, BLOCK_BYTES, read_quad, read_d, and read_scales for four. */
enum {
    BLOCK_SIZE = 256,
    N_SUBS = 16,
    /* A run starts from -32 times its activations, so it ends as the sum over centred weights, and
     * 4 * 2 * 32 * 127 fits in int16. */
    NARROW_QUADS = 4,
};

#define MILDNESS MILD_SIXTEENS
#define SIGNED_SCALES

typedef struct input_256 input;

struct header {
    ints scales[N_SUBS];
    floats d;
};

INLINE void read_header(const uint8_t *block, struct header *header) {
    UNROLL
    for (int sub = 0; sub < N_SUBS; sub++)
        header->scales[sub] = scale_from_signed_byte(read_scales(block, sub / 4), sub % 4);
    header->d = read_d(block);
}

INLINE ints start_run(ints weights, ints activations, const input *x, size_t sub) {
    return run_add(run_from_centre(x, sub), weights, activations);
}

INLINE ints sub_scale(const struct header *header, size_t sub) {
    return header->scales[sub];
}

INLINE floats block_value(const struct header *header, ints dot, const input *x) {
    (void)x;
    return floats_multiply(header->d, ints_to_floats(dot));
}

#include "kernels/simd/quantised_loops.h"
