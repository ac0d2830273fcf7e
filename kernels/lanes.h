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

/* Without fused multiplies, so that the plain build has them in vectors. `y` may be NULL for ones.
 */
static inline float lanes_dot(const float *x, const float *y, size_t n) {
    float lanes[N_LANES] = {0};
    size_t first = 0;
    for (; first + N_LANES <= n; first += N_LANES)
        for (size_t i = 0; i < N_LANES; i++)
            lanes[i] += y ? x[first + i] * y[first + i] : x[first + i];
    for (size_t i = 0; first + i < n; i++)
        lanes[i] += y ? x[first + i] * y[first + i] : x[first + i];
    return lanes_sum(lanes);
}

static inline float norm_scale(float sum_of_squares, size_t n, float epsilon) {
    return 1 / sqrtf(sum_of_squares / (float)n + epsilon);
}
