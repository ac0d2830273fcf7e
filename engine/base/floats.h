/* Checks on rows of floats. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

/* Whether every magnitude is below the limit, which NaN's is not. */
static inline bool floats_are_below(const float *values, size_t count, float limit) {
    int are_below = 1; /* no branch, so that the loop vectorises */
    for (size_t i = 0; i < count; i++)
        are_below &= fabsf(values[i]) < limit;
    return are_below;
}
