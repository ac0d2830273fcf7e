/* Simple operations on rows of floats. */
#pragma once

#include "kernels/cuda/input.h"

/* A factor for each value, or for each row: the sigmoid of its gate, or silu of it. */
struct gpu_modulation {
    const float *gates;
    bool has_one_gate, is_silu;
};

/* Each run by itself. `by` has a gate for each value, or none. */
void gpu_normalise(struct gpu_queue *queue, const float *x, const struct gpu_norm *norm,
                   const struct gpu_modulation *by, uint32_t n_runs, uint32_t length, float *out);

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

/* `count` from `first` on, in every `period`. */
struct gpu_columns {
    uint32_t period, first, count;
};

/* `width` is that of `out`. */
void gpu_slice(struct gpu_queue *queue, const float *x, const struct gpu_columns *columns,
               uint32_t n_rows, uint32_t width, float *out);

void gpu_modulate(struct gpu_queue *queue, const float *x, const struct gpu_modulation *by,
                  uint32_t n_rows, uint32_t width, float *out);
