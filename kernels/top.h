/* The largest of a row of logits. */
#pragma once

#include "kernels/kernels.h"

/* Writes the 1 <= k <= n largest values and their indices: largest first, ties to the lower index,
 * NaN as -infinity. */
void top_k(const struct kernels *kernels, const float *x, size_t n, size_t k, float *values,
           int32_t *indices);

float top_log_sum_exp(const struct kernels *kernels, const float *x, size_t n, float largest);
