/* Layers whose memory of a sequence is one slot of floats: see kernels/delta.h. */
#pragma once

#include "kernels/cuda/queue.h"

#define GPU_NO_SLOT UINT32_MAX

/* Neighbouring rows of one sequence. They go on from the slot `from`, if there is one. */
struct gpu_chain {
    uint32_t first_row, n_rows, from;
};

/* A row's chain, and the slot that gets the state after the row, if one does. */
struct gpu_link {
    uint32_t chain, to;
};

/* No kernel writes these, and no chain starts from a slot that the step writes. */
struct gpu_chains {
    const struct gpu_chain *chains;
    const struct gpu_link *links; /* for each row */
    uint32_t n_chains, n_rows;
};

/* A slot has the inputs of all taps but the newest, oldest first, as `factors` has its rows. */
struct gpu_convolution {
    const float *x, *factors;
    float *slots, *out;
    uint32_t width, n_taps;
};

enum { GPU_MAX_CONVOLUTIONS = 3 };

/* They share a kernel. */
struct gpu_convolutions {
    struct gpu_convolution items[GPU_MAX_CONVOLUTIONS];
    uint32_t count;
};

void gpu_convolve(struct gpu_queue *queue, const struct gpu_chains *chains,
                  const struct gpu_convolutions *convolutions);

/* A slot is [head][value's dimension][key's dimension]. */
struct gpu_delta_net {
    const float *queries, *keys, *values, *betas, *alphas;
    const float *rates, *biases;
    float *slots, *out;
    uint32_t n_heads, n_key_heads, key_size, value_size; /* the last is a multiple of 16 */
    bool is_tiled;
};

void gpu_run_delta_net(struct gpu_queue *queue, const struct gpu_chains *chains,
                       const struct gpu_delta_net *net);
