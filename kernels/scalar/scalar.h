/* The parts of the scalar tier. */
#pragma once

#include "kernels/kernels.h"

void scalar_add_products(struct kernels *kernels);
void scalar_add_quantisers(struct kernels *kernels);
void scalar_add_short_rows(struct kernels *kernels);
void scalar_add_delta(struct kernels *kernels);
void scalar_add_conversions(struct kernels *kernels);
