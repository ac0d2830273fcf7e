/* Each tier's part of the kernel table. */
#pragma once

#include "kernels/kernels.h"

void scalar_add_kernels(struct kernels *kernels);
void avx2_add_kernels(struct kernels *kernels);
void avx2_add_quantisers(struct kernels *kernels);
void avx512_add_kernels(struct kernels *kernels);
void avxvnni_add_kernels(struct kernels *kernels);
void neon_add_kernels(struct kernels *kernels);
void neon_add_quantisers(struct kernels *kernels);
void blas_add_kernels(struct kernels *kernels);
void avx2_add_shorts(struct kernels *kernels);
void avxvnni_add_shorts(struct kernels *kernels);
void avx512_add_shorts(struct kernels *kernels);
