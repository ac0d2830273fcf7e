/* Products for many rows: cuBLAS on halves, which uses tensor cores, with sums in F32. */
#pragma once

#include "kernels/cuda/product.h"

struct gpu_blas;

/* Works on `queue`, which outlives it, and leaves its failures there. NULL on failure. */
struct gpu_blas *gpu_blas_new(struct gpu_queue *queue);
void gpu_blas_free(struct gpu_blas *blas);

/* With two matrices, `spare` has room for another output. */
void gpu_blas_multiply(struct gpu_blas *blas, const struct gpu_product *product,
                       const struct gpu_halves *input, float *spare);
