/* A sheet is a matrix that lies somewhere in a checkpoint's tensor, in the checkpoint's own layout.
 * Written row by row, one or more sheets make a GGUF tensor. */
#pragma once

#include "engine/base/observer.h"
#include "engine/convert/safetensors.h"
#include "engine/gguf/writer.h"

/* The source has groups of runs, and the sheet takes one run from each group in turn. */
struct reordering {
    size_t run; /* in rows or columns; 0 keeps the source's order */
    size_t n_groups, group_stride;
};

#define SHEET_FORMAT_I32 ((enum format_id)26) /* by its number in GGUF */

struct sheet {
    const struct safetensor *source;
    const struct safetensor *right_half; /* optional: has the second half of each row */
    const struct safetensor *exponents;  /* of the source's blocks, where the format is MXFP4 */
    enum format_id format;               /* MXFP4, I32, or a target that has `encode` */
    size_t integer_limit;                /* for I32: what all are below, from 0 up */
    size_t n_rows, n_columns;

    /* Counted in weights, (row, column) is at first + row * row_stride + column * column_stride. */
    size_t first, row_stride, column_stride;
    struct reordering row_order, column_order; /* only where the source is not transposed */

    size_t paired_rows; /* if not 0, the two halves of each run of this many rows are interleaved */
    float offset, gain; /* a weight becomes (weight + offset) * gain, unless the gain is 0 */
    bool is_log_of_negative; /* a weight becomes -exp(weight) */
};

/* Memory use is bounded: neither the tensors' sizes nor their number enter it. */
MUST_CHECK bool sheets_write(const struct sheet *sheets, size_t n_sheets,
                             struct gguf_writer *writer, const struct observer *observer,
                             struct error *err);
