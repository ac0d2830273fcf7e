/* Products of many rows, on tensor cores.
 *
 * A block copies its rows of the input into shared memory, a stage of 64 columns at a time and two
 * stages ahead. Each warp takes two tiles, which for a gate are those of its two matrices. It turns
 * their weights into halves in registers, and loads each slab while it works on the one before. */
#pragma once

#include "kernels/cuda/product.cuh"

constexpr uint32_t STAGE_PIECES = 8, N_STAGES = UNIT_OCTETS * QUAD / STAGE_PIECES;
constexpr uint32_t STAGES_AHEAD = 2, UNITS_AHEAD = 2;
constexpr uint32_t FEW_WARPS = 4, MANY_WARPS = 8, WARP_TILES = 2;

/* The input lies as [stage][place][piece ^ place % 8], where a piece is 16 bytes, so that a batch's
 * part of a stage is one copy. */
struct staged_args {
    const gpu_batch *batches; /* or NULL, to take all places in order */
    gpu_input_room room;
    uint32_t n_places, n_batches;
    gpu_products products;
};

template <uint32_t n_rows> struct staged_input {
    uint4 stages[N_STAGES][n_rows * STAGE_PIECES];
    uint64_t arrivals[N_STAGES];
    float scales[n_rows];
};

/* Where a block's stages come from. */
struct stage_source {
    const uint4 *first;
    uint32_t stride, n_pieces, n_stages;

    /* Past the last stage, it copies nothing. */
    template <typename Input>
    __device__ __forceinline__ void fetch(Input &input, uint32_t stage) const {
        start_copy(input.stages[stage % N_STAGES], first + (size_t)stage * stride,
                   stage < n_stages ? n_pieces : 0, &input.arrivals[stage % N_STAGES]);
    }
};

/* Of a lane's two rows of a tile, for each 8 rows of the input. */
template <uint32_t n_rows> using tile_sums = float2[n_rows / OCTET][2];

/* Adds the products of one octet of each lane, which is the first or the second of its stage.
 * `operand(tile, row)` makes the halves. */
template <uint32_t n_rows, typename Operand>
DEVICE void multiply_octet(const uint4 *stage, uint32_t octet, Operand operand,
                           tile_sums<n_rows> *sums) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    UNROLL
    for (uint32_t tile = 0; tile < WARP_TILES; tile++)
        multiply_together(operand(tile, 0), operand(tile, 1), stage + octet * QUAD, sums[tile]);
#else
    const uint32_t g = threadIdx.x % WARP / QUAD;
    const uint4 left[WARP_TILES][2] = {{operand(0, 0), operand(0, 1)},
                                       {operand(1, 0), operand(1, 1)}};
    UNROLL
    for (uint32_t part = 0; part < n_rows / OCTET; part++) {
        const uint4 *row = stage + (part * OCTET + g) * STAGE_PIECES;
        const auto pair = [=](uint32_t i) {
            return ((const uint32_t *)&row[(octet * QUAD + i) ^ g])[threadIdx.x % QUAD];
        };
        const uint4 right = {pair(0), pair(1), pair(2), pair(3)};
        UNROLL
        for (uint32_t tile = 0; tile < WARP_TILES; tile++)
            multiply_halves(left[tile][0], left[tile][1], right, sums[tile][part][0],
                            sums[tile][part][1]);
    }
#endif
}

template <typename F, uint32_t n_rows>
DEVICE void multiply_tiles(staged_input<n_rows> &input, const stage_source &source,
                           const char *first, const char *second, uint32_t n_units,
                           tile_sums<n_rows> *sums) {
    const uint32_t n_slabs = n_units * unit_slabs<F>, lane = threadIdx.x % WARP;
    loaded_slab<F> next[WARP_TILES] = {{first, 0, lane}, {second, 0, lane}};
    NO_UNROLL
    for (uint32_t s = 0; s < n_slabs; s++) {
        const slab<F> own[WARP_TILES] = {{next[0], s, lane}, {next[1], s, lane}};
        next[0] = {first, min(s + 1, n_slabs - 1), lane};
        next[1] = {second, min(s + 1, n_slabs - 1), lane};
        const uint32_t ahead = s / unit_slabs<F> + UNITS_AHEAD;
        if (ahead < n_units && s % unit_slabs<F> < WARP_TILES && threadIdx.x % WARP == 0)
            prefetch((s % 2 ? second : first) + ahead * unit_bytes<F>, unit_bytes<F>);
        UNROLL
        for (uint32_t i = 0; i < F::slab_octets; i++) {
            const uint32_t octet = s * F::slab_octets + i, stage = octet / 2;
            if (octet % 2 == 0) {
                await_copy<STAGES_AHEAD - 1>(&input.arrivals[stage % N_STAGES], stage / N_STAGES);
                __syncthreads();
                source.fetch(input, stage + STAGES_AHEAD);
            }
            multiply_octet<n_rows>(
                input.stages[stage % N_STAGES], octet % 2,
                [&](uint32_t tile, uint32_t row) { return own[tile].half_octet(row, i); }, sums);
        }
    }
    await_products(sums[0]);
    await_products(sums[1]);
}

/* `cols` are where the warp's two tiles begin in the result. */
template <uint32_t n_rows>
DEVICE void store_tiles(const staged_input<n_rows> &input, const gpu_product &product,
                        const gpu_batch &batch, const uint32_t *cols,
                        const tile_sums<n_rows> *sums) {
    constexpr uint32_t n_cols = 2 * WARP_TILES, n_together = 8;
    const bool is_gate = product.n_matrices == 2;
    const uint32_t width = product.width;
    const auto col = [=](uint32_t i) {
        return cols[i / 2] + i % 2 * OCTET + threadIdx.x % WARP / QUAD;
    };
    float biases[n_cols];
    UNROLL
    for (uint32_t i = 0; i < n_cols; i++) {
        const float *all = product.biases[is_gate ? i / 2 : 0];
        biases[i] = all && col(i) < width ? all[batch.expert * product.expert_rows + col(i)] : 0;
    }
    UNROLL
    for (uint32_t first = 0; first < n_rows / QUAD; first += n_together) {
        const auto place = [](uint32_t r) {
            return r / 2 * OCTET + threadIdx.x % QUAD * 2 + r % 2;
        };
        float residuals[n_together][n_cols]; /* a load must not wait behind a store */
        UNROLL
        for (uint32_t r = 0; r < n_together; r++) {
            const size_t row = batch.first_place + place(first + r);
            UNROLL
            for (uint32_t i = 0; i < n_cols; i++)
                residuals[r][i] =
                    product.residual && place(first + r) < batch.n_places && col(i) < width
                        ? product.residual[row * width + col(i)]
                        : 0;
        }
        UNROLL
        for (uint32_t r = first; r < first + n_together; r++) {
            const size_t row = batch.first_place + place(r);
            float values[n_cols];
            UNROLL
            for (uint32_t i = 0; i < n_cols; i++) {
                const float2 pair = sums[i / 2][r / 2][i % 2];
                values[i] = fmaf(r % 2 ? pair.y : pair.x, input.scales[place(r)], biases[i]);
            }
            if (is_gate) {
                values[0] = activate(product.activation, values[0], values[2]);
                values[1] = activate(product.activation, values[1], values[3]);
            }
            UNROLL
            for (uint32_t i = 0; i < n_cols; i++)
                if (place(r) < batch.n_places && col(i) < width && (i < 2 || !is_gate))
                    product.out[row * width + col(i)] = values[i] + residuals[r - first][i];
        }
    }
}

/* The columns of a result that one block takes. */
static __host__ __device__ inline uint32_t block_cols(const gpu_products &products,
                                                      uint32_t n_warps) {
    return n_warps * GPU_TILE_ROWS * WARP_TILES / products.items[0].n_matrices;
}

/* Blocks that read the same weights are neighbours, so that they meet in L2. */
template <uint32_t n_rows>
static __global__ void __launch_bounds__(n_rows > FEW_STAGED_ROWS ? MANY_WARPS * WARP
                                                                  : FEW_WARPS * WARP,
                                         n_rows > FEW_STAGED_ROWS ? 1 : 3)
    multiply_block(const __grid_constant__ staged_args a) {
    SHARED_FLOATS(shared);
    auto &input = *(staged_input<n_rows> *)shared;
    let_next_start();
    if (threadIdx.x < N_STAGES)
        init_arrival(&input.arrivals[threadIdx.x]);
    if (a.batches)
        await_earlier();
    const uint32_t n_cols = block_cols(a.products, blockDim.x / WARP);
    const uint32_t index = blockIdx.x % a.n_batches, first_place = index * n_rows;
    const gpu_batch batch = a.batches
                                ? a.batches[index]
                                : gpu_batch{0, first_place, min(a.n_places - first_place, n_rows)};
    if (batch.n_places == 0)
        return;
    uint32_t part = blockIdx.x / a.n_batches;
    const gpu_product &product = a.products.items[find_product(a.products, n_cols, part)];
    const uint32_t n_units = product.matrices[0].n_units;
    const uint32_t first_row = batch.expert * product.expert_rows;
    const bool is_gate = product.n_matrices == 2;
    uint32_t cols[WARP_TILES];
    const char *tiles[WARP_TILES];
    UNROLL
    for (uint32_t i = 0; i < WARP_TILES; i++) { /* past the end, a warp works in vain */
        const uint32_t warp = block_warp();
        const uint32_t col = part * n_cols + (is_gate ? warp : 2 * warp + i) * GPU_TILE_ROWS;
        const gpu_matrix &matrix = product.matrices[is_gate ? i : 0];
        tiles[i] = in_global_memory(
            unit_at(matrix, (first_row + min(col, product.width - 1)) / GPU_TILE_ROWS));
        cols[i] = col;
        if (threadIdx.x % WARP == 0)
            prefetch(tiles[i], min(n_units, UNITS_AHEAD) * matrix.unit_bytes);
    }
    const stage_source source = {(const uint4 *)a.room.values + batch.first_place * STAGE_PIECES,
                                 whole_octets(a.n_places) * STAGE_PIECES,
                                 batch.n_places * STAGE_PIECES, n_units * N_STAGES};
    __syncthreads();
    await_earlier();
    UNROLL
    for (uint32_t stage = 0; stage < STAGES_AHEAD; stage++)
        source.fetch(input, stage);
    if (threadIdx.x < batch.n_places)
        input.scales[threadIdx.x] = a.room.scales[batch.first_place + threadIdx.x];
    tile_sums<n_rows> sums[WARP_TILES] = {};
    with_format(product.matrices[0].format, [&](auto format) {
        multiply_tiles<decltype(format)>(input, source, tiles[0], tiles[1], n_units, sums);
    });
    store_tiles(input, product, batch, cols, sums);
}

template <uint32_t n_rows>
static void launch_staged(gpu_queue *queue, const staged_args &a, uint32_t n_warps) {
    launch(queue, multiply_block<n_rows>,
           {a.n_batches * count_parts(a.products, block_cols(a.products, n_warps)), n_warps * WARP,
            sizeof(staged_input<n_rows>)},
           a);
}

void launch_many_rows(gpu_queue *queue, const staged_args &a, uint32_t n_warps);
