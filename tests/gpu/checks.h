/* The groups of checks and timings in check_gpu. */
#pragma once

#include "kernels/cuda/input.h"
#include "tests/gpu/rig.h"

/* Sums in F32 differ only in their order. Tensor cores round each factor to a half, by up to 2^-11,
 * and a gate multiplies two products. */
#define FLOAT_TOLERANCE 2e-5
#define HALF_TOLERANCE 2e-3

void check_products(struct bench *bench);
void check_rows(struct bench *bench);
void check_attention(struct bench *bench);
void check_experts(struct bench *bench);
void check_recurrent(struct bench *bench);
void check_batches(struct bench *bench);
void check_logits(struct bench *bench);
void check_models(struct bench *bench);
void check_refusals(struct bench *bench);

/* Prints and returns the first GPU's bytes read plus bytes written, in a second of copying. */
double copy_bandwidth(void);
/* The seconds that cuBLAS takes for a product of halves, with sums in F32. NULL without cuBLAS. */
__attribute__((weak)) double blas_seconds(int n_rows, int n_cols, int n_tokens);
double median(double *seconds, size_t n);

/* These print tables. */
void time_products(struct bench *bench);
void time_dense(struct bench *bench);
void time_mixture(struct bench *bench);
void time_hybrid(struct bench *bench);
