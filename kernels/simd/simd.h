/* The sources in this folder are built once for each instruction set, with SIMD_VECTOR naming that
 * set's header. It gives:
 *
 * - TIER(), to name what is exported, and the sizes of tiles that suit its registers.
 *   Few tokens run on packed weights, in tiles of STREAM_GROUPS by STREAM_TOKENS, or by
 *   SMALL_STREAM_TOKENS for blocks of 32. Few is MOST_STREAMED, or for some formats a multiple.
 *   More run on unpacked panels, in tiles of TILE_GROUPS by TILE_TOKENS.
 * - How many streams, of how many bytes each, to prefetch ahead of weights that are read once, and
 *   with what locality.
 * - SHORT_RUNS_PAY, if pairs_dot_add is cheaper than run_finish.
 * - Sixteen-lane `ints` and `floats`. ints_load_shorts widens unsigned values and ints_load_bytes
 *   signed ones. ints_load_table repeats 16 bytes, and bytes_shuffle picks within each 16.
 *   floats_min and floats_max give their second operand where either is NaN. floats_fma is a b + c
 *   and floats_fnma is c - a b, each rounded once. ints_pin keeps the compiler from reordering a
 *   running sum, which would spill registers.
 * - Runs: sums of the products of weights below 128 and signed activations, four bytes in each
 *   lane. run_finish adds a run, times a scale from a scale_ function, to 32-bit sums.
 *   A run's activations are the same in every lane. run_start_signed takes signed weights plus
 *   SIGNED_OFFSET. run_centres gives, for each quad of 32 activations, what a run that starts there
 *   must start from to undo an offset in its weights. Such a run is two quads long if it is narrow,
 *   and four if it is wide.
 * - pairs_dot_add, of two int16 in each lane, and optionally pairs_dot_add_from.
 * - ints_from_quarters, and optionally shorts_permute: 32 int16 out of a table of up to
 *   MOST_PERMUTED, a power of two, by the low bits of their indices. */
#pragma once

#include <string.h>

#include "kernels/folded.h"
#include "kernels/kernels.h"

#define INLINE static inline __attribute__((always_inline))
#ifdef ROLLED_KERNELS /* with a sanitizer's checks, each unrolled file compiles for minutes */
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define NO_UNROLL _Pragma("GCC unroll 1")

typedef uint16_t eight_shorts __attribute__((vector_size(16)));

/* Over the groups of weights and the tokens of a tile's operands. */
#define EACH_GROUP(o) \
    UNROLL            \
    for (int g = 0; g < (o)->n_groups; g++)
#define EACH_TOKEN(o) \
    UNROLL            \
    for (int t = 0; t < (o)->n_tokens; t++)

#include SIMD_VECTOR

enum { LINE_BYTES = 64 };

#define DECLARE_PRODUCT(id) void TIER(multiply_##id)(const struct product *product);
FOR_EACH_RUNNABLE_FORMAT(DECLARE_PRODUCT)

#define JOIN(a, b) a##b
#define MOST_STREAMED_BY(product) JOIN(product, _most_streamed)
#define DECLARE_MOST_STREAMED(id) extern const size_t MOST_STREAMED_BY(TIER(multiply_##id));
FOR_EACH_STREAMED_FORMAT(DECLARE_MOST_STREAMED)

void TIER(add_rows)(struct kernels *kernels);
void TIER(add_short_rows)(struct kernels *kernels);
void TIER(add_delta)(struct kernels *kernels);
void TIER(add_conversions)(struct kernels *kernels);

INLINE floats packed_half(const uint8_t *block, int index) {
    return floats_load_halves(block + index * PACKED_HALF_BYTES);
}

/* Word `index` of a packed block whose shorter fields take `lead_bytes` in a file. */
INLINE ints packed_word(const uint8_t *block, int lead_bytes, size_t index) {
    return ints_load(block + lead_bytes * GROUP_ROWS + index * PACKED_WORD_BYTES);
}

INLINE ints folded_quad(const struct folding *f, const uint8_t *block, int lead_bytes, size_t sub,
                        int quad) {
    const size_t first = f->first_word + sub * f->n_words;
    if (quad < f->n_words)
        return bytes_field(packed_word(block, lead_bytes, first + quad), 0, f->n_bits, 0);
    const struct fold_term *terms = f->terms[quad - f->n_words];
    ints quants = ints_splat(0);
    UNROLL
    for (int i = 0; i < 3; i++)
        if (terms[i].bits)
            quants = ints_xor(
                quants, ints_shift_right(packed_word(block, lead_bytes, first + terms[i].word),
                                         terms[i].shift));
    return bytes_field(quants, 0, f->n_bits, 0);
}

/* One column of a group of unquantised weights. */
INLINE floats packed_column(enum format_id format, const char *group, size_t column) {
    if (format == FORMAT_F32)
        return floats_load(group + column * PACKED_WORD_BYTES);
    const char *halves = group + column * PACKED_HALF_BYTES;
    return format == FORMAT_F16 ? floats_load_halves(halves)
                                : floats_from_shifted(ints_load_shorts(halves), 16);
}

INLINE ints signed_weights(ints bytes) {
    return SIGNED_OFFSET ? ints_xor(bytes, bytes_splat(SIGNED_OFFSET)) : bytes;
}
