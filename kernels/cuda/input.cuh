/* The layouts of products' inputs. */
#pragma once

#include "kernels/cuda/formats.cuh"

extern "C" {
#include "kernels/cuda/input.h"
}

/* A gpu_input is [unit][row]. Columns are padded with zeros. */
struct __align__(16) input_unit {
    int8_t quants[GPU_UNIT_COLS];
    float2 groups[UNIT_GROUPS]; /* the scale, and the sum of the values as they were rounded */
};

static __host__ __device__ inline uint32_t padded_cols(uint32_t n_cols) {
    return (n_cols + GPU_UNIT_COLS - 1) / GPU_UNIT_COLS * GPU_UNIT_COLS;
}

DEVICE uint32_t input_index(const gpu_input &input, uint32_t row, uint32_t col) {
    return col / GPU_UNIT_COLS * input.n_rows + row;
}

/* A whole warp stores a group of columns, up to padded_cols. */
DEVICE void store_input(const gpu_input &input, uint32_t row, uint32_t col, float value) {
    const uint32_t index = input_index(input, row, col);
    col %= GPU_UNIT_COLS;
    if (input.floats)
        input.floats[index * GPU_UNIT_COLS + col] = value;
    if (!input.quants)
        return;
    const auto [quant, scale] = round_in_warp(value);
    const int sum = warp_reduce(quant, add_values());
    input_unit *unit = (input_unit *)input.quants + index;
    unit->quants[col] = (int8_t)quant;
    if (col % GROUP == 0)
        unit->groups[col / GROUP] = {scale, scale * (float)sum};
}

/* Interleaved halves are [4 units][8 rows][8 columns of a unit][row][unit], in pieces of 16 bytes,
 * so that a warp's load is an operand of multiply_halves. Columns are padded with zeros. */
constexpr uint32_t WARP_UNITS = WARP / GPU_TILE_ROWS;
constexpr uint32_t WARP_COLS = WARP_UNITS * GPU_UNIT_COLS;

DEVICE uint32_t interleaved_index(uint32_t row, uint32_t col) {
    const uint32_t stretch = col / WARP_COLS * (GPU_BATCH_ROWS / OCTET) + row / OCTET;
    return stretch * WARP_COLS + col % GPU_UNIT_COLS / OCTET * WARP + row % OCTET * WARP_UNITS +
           col / GPU_UNIT_COLS % WARP_UNITS;
}
