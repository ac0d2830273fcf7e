/* Long sums are kept in sixteen lanes, element i in lane i % 16, and the lanes then add as a tree.
 * Every tier can follow that order, whatever the width of its registers. */
#pragma once

#include <math.h>
#include <stddef.h>

enum { N_LANES = 16 };

/* Overwrites `lanes`. */
static inline float lanes_sum(float lanes[N_LANES]) {
    for (int width = N_LANES / 2; width > 0; width /= 2)
        for (int i = 0; i < width; i++)
            lanes[i] += lanes[i + width];
    return lanes[0];
}

static inline float norm_scale(float sum_of_squares, size_t n, float epsilon) {
    return 1 / sqrtf(sum_of_squares / (float)n + epsilon);
}
