/* Products of weight matrices and rows of activations. */
#pragma once

#include "kernels/activation.h"
#include "kernels/cuda/input.h"
#include "kernels/cuda/matrix.h"

enum { GPU_MAX_PRODUCTS = 3 };

/* out = matrices[0] x + biases[0], or with two matrices the activation of that and of the same
 * of the second; then plus `residual`. Biases and the residual may be NULL. */
struct gpu_product {
    uint32_t n_matrices;
    struct gpu_matrix matrices[2];
    const float *biases[2];
    struct activation activation;
    const float *residual;
    float *out;
};

/* Products of one input, which share a kernel. */
struct gpu_products {
    struct gpu_product items[GPU_MAX_PRODUCTS];
    uint32_t count;
};

enum gpu_method {
    GPU_BY_DOTS,    /* gpu_multiply_by_dots */
    GPU_BY_TENSORS, /* gpu_multiply_by_tensors */
    GPU_BY_BLAS,    /* gpu_blas_multiply */
};

/* The fastest that can do the work. */
enum gpu_method gpu_choose_method(const struct gpu_queue *queue,
                                  const struct gpu_products *products, uint32_t n_rows);

/* `next` is a hint: the products to come, if any. The second needs interleaved halves. */
void gpu_multiply_by_dots(struct gpu_queue *queue, const struct gpu_products *products,
                          const struct gpu_input *input, const struct gpu_products *next);
void gpu_multiply_by_tensors(struct gpu_queue *queue, const struct gpu_products *products,
                             const struct gpu_halves *input, const struct gpu_products *next);
