/* What a product multiplies: rows of floats, which it may normalise on the way. */
#pragma once

#include "kernels/cuda/queue.h"

/* In a step of up to so many rows, a row's result has the same bits whatever the others are. */
enum { GPU_BATCH_ROWS = 32 };

/* With a `weight`, x stands for x / sqrt(mean(x^2) + epsilon) * weight. */
struct gpu_norm {
    const float *weight;
    float epsilon;
};

struct gpu_input {
    const float *x;
    uint32_t n_rows, n_cols;
    struct gpu_norm norm;
    bool outlasts_product; /* no result takes the place of x, so it need not be copied first */
};

/* Where a product may put its input in the form that it reads. */
struct gpu_input_room {
    void *values;  /* gpu_input_bytes */
    float *scales; /* one for each row */
};

size_t gpu_input_bytes(size_t n_rows, size_t n_cols);
