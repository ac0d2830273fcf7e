/* The rules of each operation: what it may name, and the shape of the value that it makes. */
#pragma once

#include "engine/graph/layout.h"

/* Checks operation `index`, given the shapes of values 0 to `index`, and sets the next one's. */
MUST_CHECK bool operation_check(const struct segment *segment, uint32_t index,
                                const struct shape_source *shapes, struct value_layout *values,
                                struct error *err);

uint32_t operation_n_inputs(const struct op *op); /* for a checked operation */
