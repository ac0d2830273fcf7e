/* Which experts a row goes to. */
#pragma once

#include "kernels/cuda/device.cuh"

extern "C" {
#include "kernels/cuda/routing.h"
}

/* An expert of a row. Its number counts from the first that is held here, with wrapping. */
struct route {
    uint32_t expert;
    float weight;
};

/* The choices may be newer than this kernel, so these loads pass L1 by. */
DEVICE route chosen_route(const gpu_routing &r, uint32_t row, uint32_t slot) {
    const float *weight = r.choices + (size_t)row * 2 * r.n_used + slot;
    return {(uint32_t)__ldcg(weight + r.n_used) - r.first_expert, __ldcg(weight)};
}

/* A whole block finds a row's routes, which are there after its next barrier. Each thread counts
 * the experts that beat its own. `work` is shared memory for the scores, rounded up to a warp. */
DEVICE void find_routes(const gpu_routing &r, uint32_t row, float *work, route *routes) {
    if (!r.scores) {
        if (threadIdx.x < r.n_used)
            routes[threadIdx.x] = chosen_route(r, row, threadIdx.x);
        return;
    }
    const uint32_t n_padded = (r.n_experts + WARP - 1) / WARP * WARP;
    for (uint32_t i = threadIdx.x; i < n_padded; i += blockDim.x) {
        const float score =
            i < r.n_experts ? __ldcg(r.scores + (size_t)row * r.n_experts + i) : NAN;
        work[i] = isnan(score) ? -INFINITY : score;
    }
    __syncthreads();
    NO_UNROLL
    for (uint32_t expert = threadIdx.x; expert < r.n_experts; expert += blockDim.x) {
        const float own = work[expert];
        uint32_t rank = 0;
        NO_UNROLL
        for (uint32_t first = 0; first < n_padded; first += WARP) {
            UNROLL
            for (uint32_t i = first; i < first + WARP; i++)
                rank += i < expert ? work[i] >= own : work[i] > own;
        }
        if (rank < r.n_used)
            routes[rank] = {expert - r.first_expert, own};
    }
    __syncthreads();
    if (threadIdx.x >= WARP)
        return;
    const bool is_used = threadIdx.x < r.n_used;
    const float term = is_used ? expf(routes[threadIdx.x].weight - routes[0].weight) : 0;
    const float total = warp_reduce(term, add_values());
    __syncwarp();
    if (is_used)
        routes[threadIdx.x].weight = term / total;
}
