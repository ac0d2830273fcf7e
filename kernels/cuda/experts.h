/* Routed experts. Routes are found and sorted on the GPU, so what is queued depends only on the
 * number of rows, and a captured graph serves any routes. */
#pragma once

#include "kernels/cuda/product.h"

enum { GPU_MAX_EXPERTS = 1024 };

/* A row's way to one of its experts. Places are rows in the order of their experts. */
struct gpu_route {
    uint32_t expert; /* counted from the first that is held here, with wrapping */
    uint32_t place;
    uint32_t batch;
    float weight;
};

/* Up to GPU_FEW_ROWS places of one expert, which are the rows of one gpu_input. */
struct gpu_batch {
    uint32_t expert, first_place, n_places;
};

/* Each has room for every route, and the last three for a row of the widest for each. */
struct gpu_experts_work {
    struct gpu_route *routes;
    struct gpu_batch *batches;
    float *rows;
    void *quants;
    float *floats;
};

/* A row of `choices` gets the weights of its `n_used` experts, and then their numbers. */
void gpu_choose_experts(struct gpu_queue *queue, const float *scores, uint32_t n_rows,
                        uint32_t n_experts, uint32_t n_used, float *choices);

/* The matrices and biases stack the experts from `first_expert` on. Their `out` is not used. */
struct gpu_experts {
    struct gpu_product gate, down;
    const float *x, *choices;
    float *out;
    uint32_t n_rows, n_used, first_expert;
    struct gpu_experts_work work;
};

void gpu_run_experts(struct gpu_queue *queue, const struct gpu_experts *experts);
