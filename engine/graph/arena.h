/* Gives each of a segment's values a place in one array of floats, which others use when it is
 * dead. */
#pragma once

#include "engine/graph/shapes.h"

enum { MAX_LINGER = 8 };

static inline size_t layout_max_rows(const struct segment *segment,
                                     const struct value_layout *value) {
    return value->is_picked ? segment->limits.n_outputs : segment->limits.n_rows;
}

/* With the gap before the next value. */
size_t arena_value_floats(const struct value_layout *value, size_t n_rows);

/* Sets the values' offsets, for steps of at most `max_rows`. A value stays whole for `linger`
 * operations after its last use, up to MAX_LINGER, so that one kernel may do the work of several.
 */
MUST_CHECK bool arena_place(struct value_layout *values, const struct segment *segment,
                            uint32_t max_rows, uint32_t linger, size_t *arena_floats,
                            struct error *err);
