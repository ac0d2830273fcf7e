/* Finds where in a segment a step's numbers stop being finite, on any back end. */
#pragma once

#include "engine/exec/backend.h"

bool floats_are_finite(const float *values, size_t count);

/* For a step that does not suspend, and whose result is not finite. Returns the first value of an
 * OP_ADD that is not either, or else the step's last; 0 if it cannot tell. It runs the step on
 * ever shorter parts of the segment, which is harmless if the step has no page copies. */
uint32_t nan_trace(struct backend *backend, void *program, const struct segment *segment,
                   const struct program_step *step, const float *input);
