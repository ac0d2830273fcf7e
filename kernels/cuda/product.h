/* Products of weight matrices and rows of activations. */
#pragma once

#include "kernels/activation.h"
#include "kernels/cuda/input.h"
#include "kernels/cuda/matrix.h"

enum { GPU_MAX_PRODUCTS = 6 };

/* out = matrices[0] x + biases[0], or with two matrices the activation of that and of the same
 * of the second; then plus `residual`. Biases and the residual may be NULL.
 *
 * Where the matrices and biases stack experts, those start `expert_rows` apart. */
struct gpu_product {
    uint32_t n_matrices, width, expert_rows;
    struct gpu_matrix matrices[2];
    const float *biases[2];
    struct activation activation;
    const float *residual;
    float *out;
};

/* Products of one input, which share a kernel. One of two matrices is always alone. */
struct gpu_products {
    struct gpu_product items[GPU_MAX_PRODUCTS];
    uint32_t count;
};

/* Whether tensor cores multiply it in a step of few rows, which rounds both factors to halves.
 * Products that share a kernel must agree in this. */
static inline bool gpu_product_is_in_halves(const struct gpu_queue *queue,
                                            const struct gpu_product *product) {
    bool is_quantised = false;
    for (uint32_t m = 0; m < product->n_matrices; m++)
        is_quantised |= format_is_quantised(format_get(product->matrices[m].format));
    return is_quantised && queue->has_tensor_cores;
}

void gpu_multiply(struct gpu_queue *queue, const struct gpu_products *products,
                  const struct gpu_input *input, const struct gpu_input_room *room);
