/* Each tier's part of the kernel table. */
#pragma once

#include "kernels/kernels.h"

void scalar_add_kernels(struct kernels *kernels);
void avx2_add_kernels(struct kernels *kernels);
