/* The frame of the kernels that stream the weights once.
 *
 * A block takes one tile, with threads along y for a gate's two matrices. A warp takes its 8 rows
 * by 4 units at a time, a whole unit to a thread, so each thread has some ten loads of 16 bytes in
 * flight. A Method has the `input`, and a `sum_tile` that leaves each warp's `warp_sums` partial
 * sums for each row of the input, the i-th of them for row i % 8 of the tile. */
#pragma once

#include "kernels/cuda/input.cuh"
#include "kernels/cuda/product.cuh"

constexpr uint32_t MAX_WARPS = 4, BLOCKS_PER_MULTIPROCESSOR = 2;
constexpr uint32_t MAX_SPANS = 3;

/* Blocks ask L2 for weights ahead of their use, so that the memory stays busy while they compute,
 * and during the small kernels between two products. */
struct lookahead {
    uint32_t lead_units;  /* how far ahead of its loads a warp asks */
    uint32_t first_block; /* of those that divide the heads of the next matrices among them */
    bool is_early;        /* they ask as they start, not as they end */
    struct span {
        const char *start;
        uint32_t block_bytes;
    } next[MAX_SPANS];
};

struct tile_plan {
    dim3 blocks, threads;
    lookahead ahead;
};

static inline dim3 tile_threads(const gpu_matrix &matrix, uint32_t n_matrices) {
    return dim3(min_size(MAX_WARPS, divide_up(matrix.n_units, WARP_UNITS)) * WARP, n_matrices);
}

tile_plan plan_tiles(const gpu_queue *queue, const gpu_products &products,
                     const gpu_products &next);

/* A warp's units from `index` on, as far as the matrix goes. */
template <typename Unit> DEVICE void fetch_units(const gpu_matrix &matrix, uint32_t index) {
    if (threadIdx.x % WARP == 0 && index + WARP_UNITS <= matrix.n_tiles * matrix.n_units)
        prefetch(tile_unit(matrix, Unit::bytes, index), WARP_UNITS * GPU_TILE_ROWS * Unit::bytes);
}

DEVICE void fetch_next(const lookahead &ahead) {
    if (threadIdx.x != 0 || threadIdx.y != 0 || blockIdx.x < ahead.first_block)
        return;
    UNROLL
    for (const lookahead::span &span : ahead.next)
        if (span.block_bytes)
            prefetch(span.start + (size_t)(blockIdx.x - ahead.first_block) * span.block_bytes,
                     span.block_bytes);
}

/* What fetch_units leaves out: the head of a long tile, and the biases. */
DEVICE void fetch_first(const gpu_product &product, uint32_t tile, uint32_t lead_units) {
    const gpu_matrix &matrix = product.matrices[threadIdx.y];
    if (lead_units < matrix.n_units)
        prefetch(tile_unit(matrix, matrix.unit_bytes, (size_t)tile * matrix.n_units),
                 lead_units * GPU_TILE_ROWS * matrix.unit_bytes);
    if (product.biases[threadIdx.y])
        prefetch_line(product.biases[threadIdx.y] + tile * GPU_TILE_ROWS);
}

DEVICE float gather_sum(const float *sums, uint32_t n_sums, uint32_t tile_row) {
    float sum = 0;
    for (uint32_t i = tile_row; i < n_sums; i += GPU_TILE_ROWS)
        sum += sums[i];
    return sum;
}

/* One result, from a block's sums for `n_rows` rows of the input. */
DEVICE float finish_sums(const gpu_product &product, uint32_t col, uint32_t row, uint32_t n_rows,
                         const float *sums, uint32_t n_sums) {
    const uint32_t tile_row = col % GPU_TILE_ROWS;
    const float first = gather_sum(sums + row * n_sums, n_sums, tile_row);
    const float second =
        product.n_matrices == 2 ? gather_sum(sums + (n_rows + row) * n_sums, n_sums, tile_row) : 0;
    return finish_product(product, row, col, first, second);
}

DEVICE void finish_tile(const gpu_product &product, uint32_t tile, uint32_t n_rows,
                        const float *sums, uint32_t n_sums) {
    for (uint32_t i = threadIdx.y * blockDim.x + threadIdx.x; i < n_rows * GPU_TILE_ROWS;
         i += blockDim.x * blockDim.y) {
        const uint32_t row = i / GPU_TILE_ROWS, width = product.matrices[0].n_rows;
        const uint32_t col = tile * GPU_TILE_ROWS + i % GPU_TILE_ROWS;
        if (col < width)
            product.out[(size_t)row * width + col] =
                finish_sums(product, col, row, n_rows, sums, n_sums);
    }
}

/* Which product a block has, and which of its tiles. */
struct assignment {
    uint32_t product, tile;
};

template <typename Method>
static __global__ void __launch_bounds__(2 * MAX_WARPS * WARP, BLOCKS_PER_MULTIPROCESSOR)
    multiply(const gpu_products products, const Method method, const lookahead ahead) {
    SHARED_FLOATS(sums);        /* [matrix][row][n_sums] */
    __shared__ assignment kept; /* there are no registers to spare for it */
    let_next_start();
    const uint32_t n_rows = method.input.n_rows, n_sums = blockDim.x / WARP * Method::warp_sums;
    assignment own = {0, blockIdx.x};
    while (own.tile >= products.items[own.product].matrices[0].n_tiles)
        own.tile -= products.items[own.product++].matrices[0].n_tiles;
    if (threadIdx.x == 0 && threadIdx.y == 0)
        kept = own;
    if (ahead.is_early)
        fetch_next(ahead);
    const gpu_product &product = products.items[own.product];
    if (threadIdx.y < product.n_matrices) {
        if (threadIdx.x == 0)
            fetch_first(product, own.tile, ahead.lead_units);
        const gpu_matrix &matrix = product.matrices[threadIdx.y];
        with_unit_type(matrix.format, [&](auto type) {
            method.template sum_tile<decltype(type)>(matrix, own.tile, ahead.lead_units,
                                                     sums + threadIdx.y * n_rows * n_sums);
        });
    }
    if (!ahead.is_early)
        fetch_next(ahead);
    __syncthreads(); /* the first thread has awaited for all */
    finish_tile(products.items[kept.product], kept.tile, n_rows, sums, n_sums);
}

template <typename Method>
static void multiply_tiles(gpu_queue *queue, const gpu_products &products, const Method &method,
                           const gpu_products &next) {
    const tile_plan plan = plan_tiles(queue, products, next);
    const size_t n_sums = plan.threads.y * plan.threads.x / WARP * Method::warp_sums;
    launch(queue, multiply<Method>,
           {plan.blocks, plan.threads, method.input.n_rows * n_sums * sizeof(float)}, products,
           method, plan.ahead);
}
