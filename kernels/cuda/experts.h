/* Routed experts. Routes are found and followed on the GPU, so what is queued depends only on the
 * number of rows, and a captured graph serves any routes. */
#pragma once

#include "kernels/cuda/product.h"
#include "kernels/cuda/routing.h"

/* Makes the `choices` of a gpu_routing. */
void gpu_choose_experts(struct gpu_queue *queue, const float *scores, uint32_t n_rows,
                        uint32_t n_experts, uint32_t n_used, float *choices);

/* The matrices and biases stack the held experts. The result is the down product's. */
struct gpu_experts {
    struct gpu_product gate, down;
    struct gpu_input input;
    struct gpu_routing routing;
};

/* A route is a row's way to one of its experts. Sorted by expert, with gaps, they take so many
 * places at most. */
static inline size_t gpu_count_places(size_t n_routes, size_t n_held) {
    return n_routes + 7 * (n_routes < n_held ? n_routes : n_held);
}

struct gpu_experts_room {
    uint32_t *places; /* one for each route */
    void *batches;    /* GPU_BATCH_BYTES for each route */
    float *rows; /* one for each place, as wide as the input or an expert's padded hidden row */
};

enum { GPU_BATCH_BYTES = 12 };

/* `room` is for the input, and for one such row at each place, as halves. */
void gpu_run_experts(struct gpu_queue *queue, const struct gpu_experts *experts,
                     const struct gpu_experts_room *own_room, const struct gpu_input_room *room);
