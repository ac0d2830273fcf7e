/* The formats that quantising writes: one row for each. */
#pragma once

#include "engine/quantise/grid.h"

struct target_format {
    float limit;             /* magnitudes from here up do not fit */
    enum format_id fallback; /* for rows that are no multiple of the block size */
    void (*encode)(const float *values, size_t n_values, void *blocks); /* or NULL, and then: */
    struct grid grid;
};

const struct target_format *
target_get(const struct format *format); /* NULL if it cannot be written */

/* By name, in any case. NULL unless it can be written. */
const struct format *target_find_format(const char *name);
struct format_names target_format_names(void);

/* The values are within the limit, and `n_values` is a multiple of the block size. `rounded` gets
 * the values as the blocks hold them. */
void target_encode(const struct format *format, const float *values, size_t n_values, void *blocks,
                   float *rounded);
