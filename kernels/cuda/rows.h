/* Simple operations on rows of floats. */
#pragma once

#include "kernels/cuda/input.h"

/* out = x / sqrt(mean(x^2) + epsilon) * weight, on each run of `length`. */
struct gpu_norm_args {
    const float *x, *weight;
    float *out;
    uint32_t n_runs, length;
    float epsilon;
};

/* Also fills the forms that `prepared` has, which needs each run to be a row. */
void gpu_norm(struct gpu_queue *queue, const struct gpu_norm_args *norm,
              const struct gpu_input *prepared);

void gpu_add(struct gpu_queue *queue, const float *a, const float *b, uint32_t n_rows,
             uint32_t width, float *out);

/* out = cap * tanh(x / cap) */
void gpu_cap(struct gpu_queue *queue, const float *x, float cap, uint32_t n_rows, uint32_t width,
             float *out);

/* Row i of `out` is row picks[i] of `x`. */
void gpu_pick(struct gpu_queue *queue, const float *x, const uint32_t *picks, uint32_t n_picks,
              uint32_t width, float *out);

/* Each row of `x` goes to column `first_col` of a row of `out`, and zeros go around it. */
void gpu_pad(struct gpu_queue *queue, const float *x, uint32_t n_rows, uint32_t width,
             uint32_t first_col, uint32_t out_width, float *out);
