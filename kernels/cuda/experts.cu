/* A few rows each stream their own experts. Many are sorted by expert, and staged. */
#include "kernels/cuda/product.cuh"

extern "C" {
#include "kernels/cuda/experts.h"
}

constexpr uint32_t THREADS = 256;
static_assert(sizeof(gpu_batch) == GPU_BATCH_BYTES);

/* A block takes a row. */
static __global__ void choose(gpu_routing r, float *choices) {
    __shared__ __align__(16) float work[GPU_MAX_EXPERTS];
    __shared__ route routes[WARP];
    take_turn();
    find_routes(r, blockIdx.x, work, routes);
    __syncthreads();
    if (threadIdx.x >= r.n_used)
        return;
    choices += (size_t)blockIdx.x * 2 * r.n_used + threadIdx.x;
    choices[0] = routes[threadIdx.x].weight;
    choices[r.n_used] = (float)routes[threadIdx.x].expert;
}

void gpu_choose_experts(gpu_queue *queue, const float *scores, uint32_t n_rows, uint32_t n_experts,
                        uint32_t n_used, float *choices) {
    launch(queue, choose, {n_rows, THREADS},
           gpu_routing{scores, nullptr, n_experts, n_used, 0, n_experts}, choices);
}

/* One block, with a thread for each expert. The order within an expert is left to chance, since no
 * result depends on it. */
static __global__ void __launch_bounds__(GPU_MAX_EXPERTS)
    sort_routes(gpu_routing r, uint32_t n_routes, uint32_t batch_rows, uint32_t n_batches,
                uint32_t *places, gpu_batch *batches) {
    __shared__ uint32_t counts[GPU_MAX_EXPERTS], batch_counts[GPU_MAX_EXPERTS];
    const auto expert_of = [&](uint32_t i) {
        return chosen_route(r, i / r.n_used, i % r.n_used).expert;
    };
    const uint32_t own = threadIdx.x;
    counts[own] = 0;
    take_turn();
    for (uint32_t i = own; i < n_batches; i += GPU_MAX_EXPERTS)
        batches[i] = {};
    __syncthreads();
    for (uint32_t i = own; i < n_routes; i += GPU_MAX_EXPERTS)
        if (const uint32_t expert = expert_of(i); expert < r.n_held)
            atomicAdd(&counts[expert], 1);
    __syncthreads();
    const uint32_t count = counts[own];
    batch_counts[own] = parts_of(count, batch_rows);
    __syncthreads();
    uint32_t first_place = 0, batch = 0;
    for (uint32_t i = 0; count && i < own; i++) {
        first_place += whole_octets(counts[i]);
        batch += batch_counts[i];
    }
    for (uint32_t done = 0; done < count; done += batch_rows)
        batches[batch++] = {own, first_place + done, min(count - done, batch_rows)};
    __syncthreads();
    counts[own] = first_place;
    __syncthreads();
    for (uint32_t i = own; i < n_routes; i += GPU_MAX_EXPERTS) {
        const uint32_t expert = expert_of(i);
        places[i] = expert < r.n_held ? atomicAdd(&counts[expert], 1) : NO_PLACE;
    }
}

/* A thread takes four columns. Each of its warp's lanes looks one route up. */
static __global__ void gather(gpu_routing r, const uint32_t *places, const float4 *rows,
                              uint32_t n_fours, const float4 *residual, float4 *out) {
    take_turn();
    const uint32_t row = blockIdx.y, col = min(grid_thread(), n_fours - 1);
    const uint32_t own_slot = min(threadIdx.x % WARP, r.n_used - 1);
    const float own_weight = chosen_route(r, row, own_slot).weight;
    const uint32_t own_place = places[row * r.n_used + own_slot];
    float4 sum = residual ? residual[(size_t)row * n_fours + col] : float4{};
    for (uint32_t slot = 0; slot < r.n_used; slot++) {
        const float weight = __shfl_sync(ALL_LANES, own_weight, slot);
        const size_t place = __shfl_sync(ALL_LANES, own_place, slot);
        const float4 x = place == NO_PLACE ? float4{} : rows[place * n_fours + col];
        sum = {fmaf(weight, x.x, sum.x), fmaf(weight, x.y, sum.y), fmaf(weight, x.z, sum.z),
               fmaf(weight, x.w, sum.w)};
    }
    if (grid_thread() < n_fours)
        out[(size_t)row * n_fours + col] = sum;
}

/* Into the rows of the experts' own room. */
static gpu_products into_rows(gpu_product product, const gpu_experts_room &own_room) {
    product.residual = nullptr;
    product.out = own_room.rows;
    return {{product}, 1};
}

static void run_sorted(gpu_queue *queue, const gpu_experts &e, const gpu_experts_room &own_room,
                       const gpu_input_room &room) {
    const gpu_routing &r = e.routing;
    const uint32_t n_routes = e.input.n_rows * r.n_used, n_fours = e.down.width / 4;
    const uint32_t batch_rows =
        can_stage_many_rows(queue) && n_routes > 2 * FEW_STAGED_ROWS * r.n_held ? MANY_STAGED_ROWS
                                                                                : FEW_STAGED_ROWS;
    sorted_routes sorted = {(uint32_t)gpu_count_places(n_routes, r.n_held),
                            own_room.places,
                            (const gpu_batch *)own_room.batches,
                            r.n_used,
                            (uint32_t)min_size(n_routes, n_routes / batch_rows + r.n_held),
                            batch_rows};
    launch(queue, sort_routes, {1, GPU_MAX_EXPERTS}, r, n_routes, batch_rows, sorted.n_batches,
           own_room.places, (gpu_batch *)own_room.batches);
    multiply_staged(queue, into_rows(e.gate, own_room), sorted, e.input, room);
    sorted.places = nullptr;
    multiply_staged(queue, into_rows(e.down, own_room), sorted,
                    {own_room.rows, sorted.n_places, e.gate.width, {}, false}, room);
    launch(queue, gather, {dim3(divide_up(n_fours, THREADS), e.input.n_rows), THREADS}, r,
           (const uint32_t *)own_room.places, (const float4 *)own_room.rows, n_fours,
           (const float4 *)e.down.residual, (float4 *)e.down.out);
}

void gpu_run_experts(gpu_queue *queue, const gpu_experts *experts, const gpu_experts_room *own_room,
                     const gpu_input_room *room) {
    const gpu_experts &e = *experts;
    routing r = {e.routing, routing::GATES};
    if (e.input.n_rows > GPU_BATCH_ROWS && can_be_staged(queue, e.gate))
        return run_sorted(queue, e, *own_room, *room);
    multiply_streamed(queue, into_rows(e.gate, *own_room), r, e.input, *room);
    r.kind = routing::DOWNS;
    multiply_streamed(
        queue, {{e.down}, 1}, r,
        {own_room->rows, e.input.n_rows, r.n_used * padded_cols(e.gate.width), {}, true}, *room);
}
