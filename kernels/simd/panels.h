/* Products for the codebook formats and NVFP4. Their blocks cost so much to unpack that a pass
 * through the first cache adds little. So each format only unpacks, into one common form, and they
 * share a single set of loops for any number of tokens. */
#pragma once

#include "kernels/simd/simd.h"

enum {
    /* What makes a weight from -63 to 63 unsigned, where the dot product needs that. */
    WEIGHT_OFFSET = RUNS_ARE_WIDE && SIGNED_OFFSET == 0 ? 0 : 64,
    /* A format with a float_sub_size has a float for each sub-block. Any other has blocks of 256
     * weights up to LARGEST_IQ2_WEIGHT, with a panel_scale for each 16 and then a float for the
     * whole. */
    INTEGER_BLOCK_SCALES = 17,
};

/* Some columns of a group. A quad is four consecutive weights of each row, plus WEIGHT_OFFSET. */
struct panel {
    ints quads[PANEL_COLS / 4];
    floats scales[PANEL_COLS / 256 * INTEGER_BLOCK_SCALES];
};

/* Unpacks one packed block, and meanwhile fetches as many bytes from `ahead` on. */
typedef void unpack_function(const uint8_t *block, const uint8_t *ahead, ints *quads,
                             floats *scales);

void TIER(multiply_panels)(const struct product *product, enum format_id id,
                           unpack_function *unpack);

/* Sixteen weights, as a table from which bytes_shuffle makes quads. */
INLINE ints offset_values(const int8_t values[16]) {
    const ints table = ints_load_table(values);
    return WEIGHT_OFFSET ? ints_and(ints_xor(table, bytes_splat(WEIGHT_OFFSET)), bytes_splat(127))
                         : table;
}

/* The bits of a small positive integer, as run_finish takes it. */
INLINE floats panel_scale(ints scale) {
    return floats_from_bits(RUNS_ARE_WIDE ? scale : scale_from_byte(scale, 0));
}

INLINE void fetch_bytes(const uint8_t *ahead, int n_bytes) {
    UNROLL
    for (int at = 0; at < n_bytes; at += LINE_BYTES)
        __builtin_prefetch(ahead + at, 0, 2);
}
