#include "kernels/cuda/product_dots.cuh"

extern "C" {
#include "kernels/cuda/experts.h"
}

constexpr uint32_t THREADS = GPU_UNIT_COLS;

struct gpu_routing {
    gpu_experts_work work;
    uint32_t n_used, n_routes, n_held, n_batches; /* the last is the most that there can be */
};

struct candidate {
    float score;
    uint32_t expert;

    __device__ bool beats(const candidate &other) const {
        return score > other.score || (score == other.score && expert < other.expert);
    }
};

/* The best of those that `last` beats. A whole warp takes part. */
DEVICE candidate next_best(const float *scores, uint32_t n_experts, candidate last, bool is_first) {
    candidate best = {-INFINITY, GPU_MAX_EXPERTS};
    for (uint32_t i = threadIdx.x; i < n_experts; i += WARP) {
        const candidate own = {isnan(scores[i]) ? -INFINITY : scores[i], i};
        if ((is_first || last.beats(own)) && own.beats(best))
            best = own;
    }
    UNROLL
    for (uint32_t distance = WARP / 2; distance; distance /= 2) {
        const candidate other = {__shfl_xor_sync(ALL_LANES, best.score, distance),
                                 __shfl_xor_sync(ALL_LANES, best.expert, distance)};
        best = other.beats(best) ? other : best;
    }
    return best;
}

/* A warp takes a row, and each lane keeps one of its routes. */
static __global__ void choose(const float *scores, uint32_t n_experts, uint32_t n_used,
                              float *choices) {
    take_turn();
    candidate last = {}, own = {-INFINITY, 0};
    for (uint32_t i = 0; i < n_used; i++) {
        last = next_best(scores + (size_t)blockIdx.x * n_experts, n_experts, last, i == 0);
        own = i == threadIdx.x ? last : own;
    }
    const float term = expf(own.score - warp_reduce(own.score, keep_larger()));
    const float total = warp_reduce(term, add_values());
    if (threadIdx.x >= n_used)
        return;
    choices[blockIdx.x * 2 * n_used + threadIdx.x] = term / total;
    choices[blockIdx.x * 2 * n_used + n_used + threadIdx.x] = (float)own.expert;
}

void gpu_choose_experts(gpu_queue *queue, const float *scores, uint32_t n_rows, uint32_t n_experts,
                        uint32_t n_used, float *choices) {
    launch(queue, choose, {n_rows, WARP}, scores, n_experts, n_used, choices);
}

/* One block. The order within an expert is left to chance, since no result depends on it. */
static __global__ void __launch_bounds__(THREADS)
    give_places(gpu_routing r, const float *choices, uint32_t first) {
    __shared__ uint32_t counts[GPU_MAX_EXPERTS], first_places[GPU_MAX_EXPERTS],
        first_batches[GPU_MAX_EXPERTS];
    take_turn();
    for (uint32_t i = threadIdx.x; i < r.n_held; i += THREADS)
        counts[i] = 0;
    for (uint32_t i = threadIdx.x; i < r.n_batches; i += THREADS)
        r.work.batches[i] = {};
    for (uint32_t i = threadIdx.x; i < r.n_routes; i += THREADS) {
        const float *weight = choices + i / r.n_used * r.n_used + i;
        r.work.routes[i] = {(uint32_t)weight[r.n_used] - first, 0, 0, *weight};
    }
    __syncthreads();
    gpu_route *const end = r.work.routes + r.n_routes;
    for (gpu_route *route = r.work.routes + threadIdx.x; route < end; route += THREADS)
        if (route->expert < r.n_held)
            route->place = atomicAdd(&counts[route->expert], 1);
    __syncthreads();
    for (uint32_t i = 0, n_places = 0, n_batches = 0; threadIdx.x == 0 && i < r.n_held; i++) {
        first_places[i] = n_places;
        first_batches[i] = n_batches;
        n_places += counts[i];
        n_batches += (counts[i] + GPU_FEW_ROWS - 1) / GPU_FEW_ROWS;
    }
    __syncthreads();
    for (gpu_route *route = r.work.routes + threadIdx.x; route < end; route += THREADS) {
        const uint32_t expert = route->expert, rank = route->place;
        if (expert >= r.n_held)
            continue;
        route->place = first_places[expert] + rank;
        route->batch = first_batches[expert] + rank / GPU_FEW_ROWS;
        if (rank % GPU_FEW_ROWS == 0)
            r.work.batches[route->batch] = {expert, route->place,
                                            min(counts[expert] - rank, (uint32_t)GPU_FEW_ROWS)};
    }
}

/* `all` has the forms and the width of every batch's. */
DEVICE gpu_input input_of(const gpu_batch &batch, const gpu_input &all) {
    const size_t n_units = (size_t)batch.first_place * padded_cols(all.n_cols) / GPU_UNIT_COLS;
    return {all.quants ? (input_unit *)all.quants + n_units : nullptr,
            all.floats ? all.floats + n_units * GPU_UNIT_COLS : nullptr, batch.n_places,
            all.n_cols};
}

/* A route for each blockIdx.x. Its values are its row of `x`, or without that its place's. */
static __global__ void spread(gpu_routing r, const float *x, gpu_input all) {
    take_turn();
    const gpu_route route = r.work.routes[blockIdx.x];
    if (route.expert >= r.n_held)
        return;
    const gpu_batch batch = r.work.batches[route.batch];
    const float *row = x ? x + (size_t)(blockIdx.x / r.n_used) * all.n_cols
                         : r.work.rows + (size_t)route.place * all.n_cols;
    const uint32_t col = blockIdx.y * THREADS + threadIdx.x;
    store_input(input_of(batch, all), route.place - batch.first_place, col,
                col < all.n_cols ? row[col] : 0);
}

/* Blocks take the tiles of one batch, and then those of the next. */
static __global__ void __launch_bounds__(2 * MAX_WARPS * WARP, BLOCKS_PER_MULTIPROCESSOR)
    multiply_batches(const gpu_routing r, const gpu_product product, const gpu_input all,
                     uint32_t n_tiles) {
    SHARED_FLOATS(sums);       /* [matrix][place][thread] */
    __shared__ gpu_batch kept; /* there are no registers to spare for these */
    __shared__ uint32_t kept_tile;
    take_turn();
    const gpu_batch batch = r.work.batches[blockIdx.x / n_tiles];
    if (batch.n_places == 0)
        return;
    if (threadIdx.x == 0 && threadIdx.y == 0) {
        kept = batch;
        kept_tile = blockIdx.x % n_tiles;
    }
    const gpu_matrix &matrix = product.matrices[threadIdx.y];
    with_unit_type(matrix.format, [&](auto type) {
        by_dots{input_of(batch, all)}.sum_tile<decltype(type)>(
            matrix, batch.expert * n_tiles + blockIdx.x % n_tiles, 0,
            sums + threadIdx.y * batch.n_places * blockDim.x);
    });
    __syncthreads();
    const uint32_t width = n_tiles * GPU_TILE_ROWS, n_places = kept.n_places;
    for (uint32_t i = threadIdx.y * blockDim.x + threadIdx.x; i < n_places * GPU_TILE_ROWS;
         i += blockDim.x * blockDim.y) {
        const uint32_t place = i / GPU_TILE_ROWS, tile_row = i % GPU_TILE_ROWS;
        const uint32_t col = kept_tile * GPU_TILE_ROWS + tile_row;
        r.work.rows[(size_t)(kept.first_place + place) * width + col] =
            finish_sums(product, kept.expert * width + col, place, n_places, sums, blockDim.x);
    }
}

static __global__ void gather(gpu_routing r, uint32_t width, float *out) {
    take_turn();
    const uint32_t col = grid_thread();
    float sum = 0;
    for (uint32_t i = 0; col < width && i < r.n_used; i++) {
        const gpu_route route = r.work.routes[blockIdx.y * r.n_used + i];
        if (route.expert < r.n_held)
            sum += route.weight * r.work.rows[(size_t)route.place * width + col];
    }
    if (col < width)
        out[(size_t)blockIdx.y * width + col] = sum;
}

/* From `x`, or else from the places' rows, to the places' rows. */
static void run_product(gpu_queue *queue, const gpu_routing &r, const gpu_product &product,
                        const float *x, uint32_t n_rows) {
    const gpu_matrix &first = product.matrices[0];
    gpu_input all = {nullptr, nullptr, 0, first.n_cols};
    for (uint32_t m = 0; m < product.n_matrices; m++)
        if (format_is_quantised(format_get(product.matrices[m].format)))
            all.quants = r.work.quants;
        else
            all.floats = r.work.floats;
    launch(queue, spread, {dim3(r.n_routes, divide_up(first.n_cols, THREADS)), THREADS}, r, x, all);
    const dim3 threads = tile_threads(first, product.n_matrices);
    const uint32_t n_tiles = first.n_tiles / r.n_held;
    launch(queue, multiply_batches,
           {r.n_batches * n_tiles, threads,
            min_size(n_rows, GPU_FEW_ROWS) * threads.x * threads.y * sizeof(float)},
           r, product, all, n_tiles);
}

void gpu_run_experts(gpu_queue *queue, const gpu_experts *experts) {
    const gpu_experts &e = *experts;
    const uint32_t width = e.gate.matrices[0].n_cols, n_routes = e.n_rows * e.n_used;
    const uint32_t n_held = e.down.matrices[0].n_rows / width;
    const gpu_routing r = {e.work, e.n_used, n_routes, n_held,
                           (uint32_t)min_size(n_routes, n_routes / GPU_FEW_ROWS + n_held)};
    launch(queue, give_places, {1, THREADS}, r, e.choices, e.first_expert);
    run_product(queue, r, e.gate, e.x, e.n_rows);
    run_product(queue, r, e.down, nullptr, e.n_rows);
    launch(queue, gather, {dim3(divide_up(width, THREADS), e.n_rows), THREADS}, r, width, e.out);
}
