/* Several residual streams, end to end in a row, as hyper-connections mix them. */
#pragma once

#include <stddef.h>

enum { MAX_STREAMS = 8, MAX_SINKHORN_ITERATIONS = 1000 };

/* Takes a softmax of each row of an n by n matrix, and then lets columns and rows in turn add up
 * to 1. It starts and ends with the columns. */
void streams_sinkhorn(float *matrix, size_t n, size_t n_iterations, float epsilon);

/* out += the sum of weights[i * stride] times stream i, in their order. */
void streams_add(const float *streams, size_t n_streams, size_t width, const float *weights,
                 size_t stride, float *out);
