/* The shapes of weights and values: which are allowed, and what they cost. */
#pragma once

#include "engine/graph/segment.h"

MUST_CHECK bool weight_shape_check(const struct weight_shape *shape, struct error *err);

/* What a device's memory limit is charged for a checked shape. */
uint64_t weight_shape_bytes(const struct weight_shape *shape);

/* Shapes by handle. Each function returns NULL for a handle that names nothing usable. */
struct shape_source {
    const struct weight_shape *(*weight)(const void *context, uint32_t handle);
    const struct state_shape *(*state)(const void *context, uint32_t handle);
    const void *context;
};

/* Rows are `width` floats apart. */
struct value_layout {
    uint32_t width;
    bool is_picked;    /* it has a row for each output of the step, not for each row */
    uint32_t last_use; /* the last operation that reads it; n_ops for the segment's outputs */
    size_t offset;     /* in floats from the start of the arena, a multiple of 64 */
};
