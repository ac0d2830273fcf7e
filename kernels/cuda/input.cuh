/* Turns a row of a product's input into halves or floats, in the order in which lanes read them.
 *
 * Halves are divided by a power of two of the row's own, so that no activation overflows. That, and
 * the factor of a norm, are the row's scale, by which the product's sums are multiplied. */
#pragma once

#include "kernels/cuda/slab.cuh"

extern "C" {
#include "kernels/cuda/input.h"
}

constexpr uint32_t INPUT_THREADS = 512; /* at most */

static __host__ __device__ inline uint32_t padded_cols(uint32_t n_cols) {
    return (n_cols + GPU_UNIT_COLS - 1) / GPU_UNIT_COLS * GPU_UNIT_COLS;
}

/* Four pairs, `distance` columns apart, and zeros past the end of the row. */
template <uint32_t distance>
DEVICE octet load_pairs(const float *x, uint32_t col, uint32_t n_cols) {
    octet loaded;
    if (n_cols % OCTET == 0 && col + 3 * distance < n_cols) {
        if constexpr (distance == 2) {
            loaded = *(const octet *)(x + col);
        } else {
            UNROLL
            for (uint32_t i = 0; i < 4; i++)
                ((float2 *)loaded.values)[i] = *(const float2 *)(x + col + i * distance);
        }
        return loaded;
    }
    UNROLL
    for (uint32_t i = 0; i < OCTET; i++) {
        const uint32_t at = col + i / 2 * distance + i % 2;
        loaded.values[i] = at < n_cols ? x[at] : 0;
    }
    return loaded;
}

template <uint32_t distance>
DEVICE void apply_weight(octet &x, const gpu_input &input, uint32_t col) {
    if (!input.norm.weight)
        return;
    const octet weights = load_pairs<distance>(input.norm.weight, col, input.n_cols);
    UNROLL
    for (uint32_t i = 0; i < OCTET; i++)
        x.values[i] *= weights.values[i];
}

/* The sum of the row's squares, and its largest magnitude after the norm's weight. The former's
 * last bits depend on the size of the block. */
DEVICE float2 measure_row(const gpu_input &input, const float *x) {
    constexpr uint32_t n_loads = 3;
    __shared__ float2 of_warp[INPUT_THREADS / WARP];
    const uint32_t stride = blockDim.x * OCTET;
    float squares = 0, largest = 0;
    NO_UNROLL
    for (uint32_t col = threadIdx.x * OCTET; col < input.n_cols; col += n_loads * stride) {
        octet loaded[n_loads];
        UNROLL
        for (uint32_t i = 0; i < n_loads; i++)
            if (col + i * stride < input.n_cols)
                loaded[i] = load_pairs<2>(x, col + i * stride, input.n_cols);
        UNROLL
        for (uint32_t i = 0; i < n_loads; i++) {
            if (col + i * stride >= input.n_cols)
                break;
            UNROLL
            for (float value : loaded[i].values)
                squares = fmaf(value, value, squares);
            apply_weight<2>(loaded[i], input, col + i * stride);
            UNROLL
            for (float value : loaded[i].values)
                largest = fmaxf(largest, fabsf(value));
        }
    }
    const auto reduce = [](float2 own) { /* magnitudes sort as their bits do */
                                         return float2{warp_reduce(own.x, add_values()),
                                                       __int_as_float(warp_reduce(
                                                           __float_as_int(own.y), keep_larger()))};
    };
    const uint32_t lane = threadIdx.x % WARP;
    const float2 found = reduce({squares, largest});
    if (lane == 0)
        of_warp[threadIdx.x / WARP] = found;
    __syncthreads();
    return reduce(lane < blockDim.x / WARP ? of_warp[lane] : float2{});
}

/* A whole block takes one row, and gets its scale. It calls `store(i, values)` with piece i of the
 * row, as a uint4 of halves or an octet of floats. Pieces 4 n to 4 n + 3 have octet n of a quad's
 * lanes: each that of one lane, or if `is_transposed`, each one pair of all four lanes. */
template <typename Piece, bool is_transposed, typename Store>
DEVICE float prepare_row(const gpu_input &input, uint32_t row, Store store) {
    constexpr int bias = 127, largest_exponent = 14, smallest_shift = -100;
    constexpr uint32_t distance = is_transposed ? GROUP : 2;
    constexpr bool is_halves = sizeof(Piece) < sizeof(octet);
    const float *x = input.x + (size_t)row * input.n_cols;
    const float2 measures = measure_row(input, x);
    const int exponent = (__float_as_int(measures.y) >> 23) - bias;
    const int shift = is_halves ? max(exponent - largest_exponent, smallest_shift) : 0;
    for (uint32_t i = threadIdx.x; i < padded_cols(input.n_cols) / OCTET; i += blockDim.x) {
        const uint32_t col = is_transposed ? octet_column(i / QUAD, 0) + i % QUAD * 2
                                           : octet_column(i / QUAD, i % QUAD);
        octet values = load_pairs<distance>(x, col, input.n_cols);
        apply_weight<distance>(values, input, col);
        if constexpr (is_halves)
            store(i, to_half_octet(values.values, __int_as_float((bias - shift) << 23)));
        else
            store(i, values);
    }
    const float power = __int_as_float((bias + shift) << 23);
    return input.norm.weight ? power / sqrtf(measures.x / input.n_cols + input.norm.epsilon)
                             : power;
}
