/* The layout that CPU kernels read weights in.
 *
 * Rows are taken sixteen at a time, and such a group's blocks are interleaved field by field: each
 * 8- or 16-bit field of all sixteen rows, then each 32-bit word of all sixteen. One SIMD lane is
 * then one output row, nothing is summed across lanes, and the weights take the same bytes as in
 * the file. A last, partial group is padded with zeros. Some formats' quants are also
 * rearranged: see folded.h. */
#pragma once

#include "kernels/format.h"

enum { GROUP_ROWS = 16, PACKED_HALF_BYTES = 2 * GROUP_ROWS, PACKED_WORD_BYTES = 4 * GROUP_ROWS };

static inline size_t packed_group_bytes(const struct format *format, size_t n_cols) {
    return GROUP_ROWS * format_bytes(format, n_cols);
}

/* Packs up to GROUP_ROWS rows, as a file holds them, into one group. */
void packed_write_group(const struct format *format, const void *rows, size_t n_rows, size_t n_cols,
                        void *group);

/* The reverse, for one row of one interleaved block. */
void packed_read_block(const struct format *format, const void *packed, size_t row, void *block);
