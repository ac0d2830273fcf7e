/* The end of a product, however its sums were made. */
#pragma once

#include "kernels/cuda/device.cuh"

extern "C" {
#include "kernels/cuda/product.h"
}

/* Unlike fminf and fmaxf, these comparisons keep a NaN. */
DEVICE float activate(const activation &a, float gate, float up) {
    const float g = gate > a.limit ? a.limit : gate;
    const float u = fabsf(up) > a.limit ? copysignf(a.limit, up) : up;
    return __fdividef(g, 1 + expf(-g * (a.cubic * g * g + a.linear))) * (u + a.shift);
}

/* `second` counts only where there are two matrices. */
DEVICE float finish_product(const gpu_product &product, uint32_t row, uint32_t col, float first,
                            float second) {
    float value = first + (product.biases[0] ? product.biases[0][col] : 0);
    if (product.n_matrices == 2)
        value = activate(product.activation, value,
                         second + (product.biases[1] ? product.biases[1][col] : 0));
    if (product.residual)
        value += product.residual[(size_t)row * product.matrices[0].n_rows + col];
    return value;
}
