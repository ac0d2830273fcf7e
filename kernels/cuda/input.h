/* Activations in the forms that products read. */
#pragma once

#include "kernels/cuda/queue.h"

/* The most rows of a gpu_input, the most for which dots beat tensor cores, and the most of
 * interleaved halves. */
enum { GPU_FEW_ROWS = 16, GPU_FEWEST_ROWS = 4, GPU_BATCH_ROWS = 32 };

/* Each form is NULL if no matrix needs it, and otherwise has gpu_input_bytes of room. */
struct gpu_input {
    void *quants;  /* for quantised matrices: 8 bits, with a scale for every 32 */
    float *floats; /* for the others */
    uint32_t n_rows, n_cols;
};

size_t gpu_input_bytes(size_t n_rows, size_t n_cols, bool is_quantised);

void gpu_prepare(struct gpu_queue *queue, const float *rows, const struct gpu_input *input);

/* Rows as halves, each divided by its own power of two, so that no activation overflows. */
struct gpu_halves {
    void *halves;  /* gpu_halves_bytes of room */
    float *scales; /* n_rows */
    uint32_t n_rows, n_cols;
    bool is_interleaved; /* otherwise the rows are gpu_halves_stride apart */
};

static inline size_t gpu_halves_stride(size_t n_cols) {
    return (n_cols + 7) / 8 * 8;
}

/* Enough for either layout. */
size_t gpu_halves_bytes(size_t n_rows, size_t n_cols);

void gpu_to_halves(struct gpu_queue *queue, const float *rows, const struct gpu_halves *input);
