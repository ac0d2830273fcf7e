/* Products of a few rows, which read each weight once, straight into registers.
 *
 * A block takes some tiles of the result, for one group of the input's rows. It cuts the sums into
 * tasks, deals those to its warps, and adds up their results in a fixed order. Where the cuts are
 * depends only on the matrices, so a row's result does not depend on the other rows.
 *
 * A Method multiplies a slab by `n_rows` rows, which it reads as its type `input_piece`. */
#pragma once

#include "kernels/cuda/product.cuh"

constexpr uint32_t STREAM_WARPS = INPUT_THREADS / WARP;

/* A stretch of one tile of one matrix. */
struct __align__(16) stream_task {
    const char *units;
    uint16_t first_unit, n_units; /* the former in the input */
    uint16_t unit_bytes, format;
};

/* A tile of the result has `n_terms`: a gate's two matrices, or the experts' down matrices. */
struct stream_plan {
    uint32_t n_tiles, n_terms, n_slices; /* each term is cut into so many tasks */
    uint32_t block_tiles, n_groups;
    uint32_t lead_units,
        lead_tasks;      /* how far ahead a warp asks L2, within a task and among them */
    bool prepares_input; /* each block does, for itself, in shared memory */
};

struct stream_args {
    stream_plan plan;
    routing routes;
    gpu_input input;
    gpu_input_room room;
    gpu_products products;
};

struct stream_block {
    uint32_t group, first_tile, n_tiles, n_tasks;
};

DEVICE stream_block find_block(const stream_plan &plan) {
    const uint32_t first_tile = blockIdx.x / plan.n_groups * plan.block_tiles;
    const uint32_t n_tiles = min(plan.block_tiles, plan.n_tiles - first_tile);
    return {blockIdx.x % plan.n_groups, first_tile, n_tiles,
            n_tiles * plan.n_terms * plan.n_slices};
}

/* A tile of the result, and where its weights are. */
struct stream_tile {
    uint32_t product, width;
    uint32_t first_col, first_row; /* in the result, and in the matrices */
    float weight;
    bool is_zero;

    __device__ __forceinline__ stream_tile(const stream_args &a, const route *routes, uint32_t tile)
        : product(0), weight(1), is_zero(false) {
        if (a.routes.kind != routing::GATES) {
            product = find_product(a.products, GPU_TILE_ROWS, tile);
            width = a.products.items[product].width;
            first_col = first_row = tile * GPU_TILE_ROWS;
            return;
        }
        const gpu_product &gate = a.products.items[0];
        const uint32_t padded = padded_cols(gate.width);
        first_col = tile * GPU_TILE_ROWS;
        const route own = routes[first_col / padded];
        width = a.routes.n_used * padded;
        first_row = own.expert * gate.expert_rows + first_col % padded;
        weight = own.weight;
        is_zero = own.expert >= a.routes.n_held || first_col % padded >= gate.width;
    }
};

DEVICE stream_task find_task(const stream_args &a, const route *routes, uint32_t first_tile,
                             uint32_t index) {
    const stream_plan &plan = a.plan;
    const uint32_t slice = index % plan.n_slices, term = index / plan.n_slices % plan.n_terms;
    stream_tile tile(a, routes, first_tile + index / plan.n_slices / plan.n_terms);
    const gpu_product &product = a.products.items[tile.product];
    const bool is_down = a.routes.kind == routing::DOWNS;
    const gpu_matrix &matrix = product.matrices[is_down ? 0 : term];
    if (is_down) {
        const uint32_t expert = routes[term].expert;
        tile.first_row += expert * product.expert_rows;
        tile.is_zero = expert >= a.routes.n_held;
    }
    if (tile.is_zero)
        return {};
    const uint32_t first = slice * matrix.n_units / plan.n_slices;
    return {unit_at(matrix, tile.first_row / GPU_TILE_ROWS, first),
            (uint16_t)((is_down ? term * matrix.n_units : 0) + first),
            (uint16_t)((slice + 1) * matrix.n_units / plan.n_slices - first),
            (uint16_t)matrix.unit_bytes, (uint16_t)matrix.format};
}

/* Warps ask L2 for weights ahead of their use, so that the memory stays busy while they wait for
 * their input or compute. This asks for the head of a task. */
DEVICE void fetch_head(const stream_task &task, const stream_plan &plan) {
    if (task.n_units && threadIdx.x % WARP == 0)
        prefetch(task.units, min((uint32_t)task.n_units, plan.lead_units) * task.unit_bytes);
}

/* At each unit's first slab, this asks for a later unit of the task. */
template <typename F>
DEVICE void fetch_unit(const char *units, uint32_t slab, uint32_t n_units, uint32_t lead_units) {
    const uint32_t ahead = slab / unit_slabs<F> + lead_units;
    if (slab % unit_slabs<F> == 0 && ahead < n_units && threadIdx.x % WARP == 0)
        prefetch(units + ahead * unit_bytes<F>, unit_bytes<F>);
}

/* Slabs go in pairs, if there are registers for two. Each is loaded again while the other is
 * multiplied. */
template <typename F, typename Method>
DEVICE void run_task(Method &method, const char *units, uint32_t n_units, uint32_t lead_units,
                     const typename Method::input_piece *x) {
    constexpr uint32_t slab_pieces = F::slab_octets * Method::n_rows * QUAD;
    const uint32_t n_slabs = n_units * unit_slabs<F>, lane = lane_here();
    x += lane % Method::n_own_pieces;
    if constexpr (F::row_words > Method::most_paired_words) {
        NO_UNROLL
        for (uint32_t i = 0; i < n_slabs; i++, x += slab_pieces) {
            fetch_unit<F>(units, i, n_units, lead_units);
            method.add_slab(slab<F>({units, i, lane}, i, lane), x);
        }
    } else {
        loaded_slab<F> pair[2] = {{units, 0, lane}, {units, 1, lane}};
        NO_UNROLL
        for (uint32_t i = 0; i < n_slabs / 2; i++, x += 2 * slab_pieces) {
            fetch_unit<F>(units, 2 * i, n_units, lead_units);
            UNROLL
            for (uint32_t j = 0; j < 2; j++) {
                method.add_slab(slab<F>(pair[j], 2 * i + j, lane), x + j * slab_pieces);
                if (i + 1 < n_slabs / 2)
                    pair[j] = {units, 2 * (i + 1) + j, lane};
            }
        }
    }
}

DEVICE float sum_tasks(const float *sums, uint32_t n_tasks, uint32_t task_floats) {
    float sum = 0;
    for (uint32_t i = 0; i < n_tasks; i++)
        sum += sums[i * task_floats];
    return sum;
}

/* What is added to the sum of a result's first matrix, or else its second. */
DEVICE float bias_of(const stream_args &a, const route *routes, const gpu_product &product,
                     uint32_t matrix, uint32_t matrix_row) {
    const float *biases = product.biases[matrix];
    if (!biases || a.routes.kind != routing::DOWNS)
        return biases ? biases[matrix_row] : 0;
    float sum = 0;
    for (uint32_t slot = 0; slot < a.routes.n_used; slot++) {
        const route own = routes[slot];
        if (own.expert < a.routes.n_held)
            sum = fmaf(own.weight, biases[own.expert * product.expert_rows + matrix_row], sum);
    }
    return sum;
}

/* One value of the result. Its operands are loaded before the block's sums are there. */
template <uint32_t group_rows> struct stream_result {
    float *place = nullptr;
    uint32_t first_sum, product;
    float biases[2], residual, weight;
    bool is_zero;

    __device__ __forceinline__ stream_result(const stream_args &a, const route *routes,
                                             const stream_block &block, uint32_t index) {
        const uint32_t in_tile = index % GPU_TILE_ROWS,
                       in_group = index / GPU_TILE_ROWS % group_rows;
        const uint32_t in_block = index / GPU_TILE_ROWS / group_rows;
        const uint32_t row = block.group * group_rows + in_group;
        if (in_block >= block.n_tiles || row >= a.input.n_rows)
            return;
        const stream_tile tile(a, routes, block.first_tile + in_block);
        if (tile.first_col + in_tile >= tile.width)
            return;
        const gpu_product &own = a.products.items[product = tile.product];
        const size_t at = (size_t)row * tile.width + tile.first_col + in_tile;
        place = own.out + at;
        first_sum =
            (in_block * a.plan.n_terms * a.plan.n_slices * group_rows + in_group) * GPU_TILE_ROWS +
            in_tile;
        is_zero = tile.is_zero;
        weight = tile.weight;
        UNROLL
        for (uint32_t m = 0; m < 2; m++)
            biases[m] = is_zero ? 0 : bias_of(a, routes, own, m, tile.first_row + in_tile);
        residual = own.residual ? own.residual[at] : 0;
    }

    __device__ __forceinline__ void finish(const stream_args &a, const float *sums,
                                           float scale) const {
        constexpr uint32_t task_floats = group_rows * GPU_TILE_ROWS;
        const gpu_product &own = a.products.items[product];
        const bool is_gate = own.n_matrices == 2;
        const uint32_t n = a.plan.n_slices * (is_gate ? 1 : a.plan.n_terms);
        float value = fmaf(sum_tasks(sums + first_sum, n, task_floats), scale, biases[0]);
        if (is_gate)
            value = activate(own.activation, value,
                             fmaf(sum_tasks(sums + first_sum + n * task_floats, n, task_floats),
                                  scale, biases[1]));
        *place = is_zero ? 0 : fmaf(value, weight, residual);
    }
};

/* The next kernel may start when this one has asked for the head of its last tasks.
 *
 * The experts of a row are known once the kernel before the gates has ended. The gates wait for
 * that before they let the downs start, so those can fetch their weights at once. */
template <typename Method>
static __global__ void __launch_bounds__(INPUT_THREADS, Method::blocks_per_multiprocessor)
    stream(const __grid_constant__ stream_args a) {
    using input_piece = typename Method::input_piece;
    constexpr uint32_t n_rows = Method::n_rows, task_floats = n_rows * GPU_TILE_ROWS;
    SHARED_FLOATS(shared);
    if (a.routes.kind == routing::GATES)
        await_earlier();
    const stream_block block = find_block(a.plan);
    const uint32_t n_tasks = block.n_tasks;
    __shared__ stream_block kept; /* there are no registers to spare for it */
    if (threadIdx.x == 0)
        kept = block;
    __shared__ route routes[n_rows == 1 ? WARP : 1];
    if (n_rows == 1 && a.routes.kind != routing::NONE) {
        find_routes(a.routes, block.group, shared, routes);
        __syncthreads();
    }
    stream_task *tasks = (stream_task *)shared;
    for (uint32_t i = threadIdx.x; i < n_tasks; i += INPUT_THREADS)
        tasks[i] = find_task(a, routes, block.first_tile, i);
    if (a.plan.prepares_input && a.input.norm.weight && threadIdx.x * OCTET < a.input.n_cols)
        prefetch_line(a.input.norm.weight + threadIdx.x * OCTET);
    __syncthreads();
    const uint32_t warp = block_warp();
    for (uint32_t i = warp; i < min(n_tasks, a.plan.lead_tasks); i += STREAM_WARPS)
        fetch_head(tasks[i], a.plan);
    if (n_tasks <= a.plan.lead_tasks)
        let_next_start();
    await_earlier();

    const input_piece *x = (const input_piece *)a.room.values +
                           (size_t)block.group * n_rows * (padded_cols(a.input.n_cols) / OCTET);
    __shared__ float scales[n_rows];
    if (n_rows == 1 && a.plan.prepares_input) {
        input_piece *own = (input_piece *)((float *)(tasks + n_tasks) + n_tasks * task_floats);
        const float scale = prepare_row<input_piece, false>(
            a.input, block.group, [=](uint32_t i, input_piece values) { own[i] = values; });
        if (threadIdx.x == 0)
            scales[0] = scale;
        x = own;
        __syncthreads();
    } else if (threadIdx.x < min(n_rows, a.input.n_rows - block.group * n_rows)) {
        scales[threadIdx.x] = a.room.scales[block.group * n_rows + threadIdx.x];
    }
    NO_UNROLL
    for (uint32_t i = warp; i < kept.n_tasks; i += STREAM_WARPS) {
        const stream_task task = tasks[i];
        Method method;
        if (i + a.plan.lead_tasks < kept.n_tasks)
            fetch_head(tasks[i + a.plan.lead_tasks], a.plan);
        else
            let_next_start();
        if (task.n_units)
            with_format(task.format, [&](auto format) {
                if constexpr (Method::template takes<decltype(format)>)
                    run_task<decltype(format)>(method, in_global_memory(task.units), task.n_units,
                                               a.plan.lead_units,
                                               x + task.first_unit * (UNIT_OCTETS * n_rows * QUAD));
            });
        method.store((float *)(tasks + kept.n_tasks) + i * task_floats);
    }
    for (uint32_t first = 0; first < kept.n_tiles * task_floats; first += INPUT_THREADS) {
        const uint32_t index = first + threadIdx.x;
        const stream_result<n_rows> result(a, routes, kept, index);
        if (first == 0)
            __syncthreads();
        if (result.place)
            result.finish(a, (const float *)(tasks + kept.n_tasks),
                          scales[index / GPU_TILE_ROWS % n_rows]);
    }
}

/* A block takes a row. A group of them lies as [octet][row][lane of a quad]. */
template <uint32_t group_rows, typename Piece>
static __global__ void __launch_bounds__(INPUT_THREADS, 2)
    prepare_group(gpu_input input, gpu_input_room room) {
    take_turn();
    const uint32_t row = blockIdx.x, in_group = row % group_rows;
    Piece *group =
        (Piece *)room.values + (size_t)(row - in_group) * (padded_cols(input.n_cols) / OCTET);
    const float scale = prepare_row<Piece, false>(input, row, [=](uint32_t i, Piece values) {
        group[(i / QUAD * group_rows + in_group) * QUAD + i % QUAD] = values;
    });
    if (threadIdx.x == 0)
        room.scales[row] = scale;
}

/* Completes the plan for groups of `group_rows`, and returns the shape of the launch. */
launch_shape plan_stream(const gpu_queue *queue, stream_args *a, uint32_t group_rows,
                         size_t piece_bytes);

template <typename Method> static void stream_with(gpu_queue *queue, stream_args a) {
    using input_piece = typename Method::input_piece;
    const launch_shape shape = plan_stream(queue, &a, Method::n_rows, sizeof(input_piece));
    if (!a.plan.prepares_input)
        launch(queue, prepare_group<Method::n_rows, input_piece>, {a.input.n_rows, INPUT_THREADS},
               a.input, a.room);
    launch(queue, stream<Method>, shape, a);
}

/* Routed rows are taken one by one. */
static inline uint32_t rows_together(const stream_args &a) {
    return a.routes.kind == routing::NONE ? a.input.n_rows : 1;
}

void stream_in_halves(gpu_queue *queue, const stream_args &a);
void stream_in_floats(gpu_queue *queue, const stream_args &a);
