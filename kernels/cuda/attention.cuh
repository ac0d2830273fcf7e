/* What the kernels of attention share. A block of either kind takes some of the queries that a run
 * (blockIdx.y) has for one KV head, and every n_splits-th strip from blockIdx.z on, with a running
 * softmax. Where there are several splits, a further kernel merges them. */
#pragma once

#include "kernels/cuda/cache.cuh"

extern "C" {
#include "kernels/cuda/attention.h"
}

constexpr float NO_SCORE = -3e38F; /* finite, so that differences of it are not NaN */

/* A softmax so far: the largest score, and the sum of exp(score - largest). */
struct __align__(8) softmax {
    float largest, total;
};

/* A later position makes the difference wrap, to more than any window. */
DEVICE bool is_seen(uint32_t position, uint32_t from, uint32_t window) {
    return from - position < window;
}

/* What the splits hand to the merge, for each [row][head][split]. One split needs none of it. */
struct partials {
    softmax *softmaxes;
    float *sums; /* head_size for each */
    uint32_t n_splits, strip_tokens;
};

/* Some of a run's queries for one KV head, counted as [row][head of the group]. */
struct query_range {
    gpu_run run;
    uint32_t kv_head, group; /* `group` query heads share the KV head */
    uint32_t first, n_queries;

    /* Part `index` of those of `n_tiles` blocks, each of which has `n_parts` of `capacity`. */
    __device__ query_range(const gpu_attention &attention, uint32_t n_tiles, uint32_t n_parts,
                           uint32_t index, uint32_t capacity)
        : run(attention.runs[blockIdx.y]),
          kv_head(blockIdx.x / n_tiles % attention.cache.n_kv_heads),
          group(attention.n_heads / attention.cache.n_kv_heads),
          first((blockIdx.x % n_tiles * n_parts + index) * capacity),
          n_queries(min(max(run.n_rows * group, first) - first, capacity)) {}

    /* The first block always has work, and awaits the earlier kernels for all. */
    __device__ bool has_work(uint32_t position) const {
        return n_queries && position <= run.last_position;
    }

    /* The first of this block's strips that is not before every window. */
    __device__ uint32_t first_strip(uint32_t window, uint32_t strip_tokens) const {
        const uint32_t n_passed = (max(run.first_position + 1, window) - window) / strip_tokens;
        const uint32_t n_rounds = (n_passed + gridDim.z - 1 - blockIdx.z) / gridDim.z;
        return (n_rounds * gridDim.z + blockIdx.z) * strip_tokens;
    }

    /* A query's softmax before any position. One of those who share it counts the sink. */
    __device__ softmax begin(const gpu_attention &attention, uint32_t query, bool counts) const {
        if (!attention.sinks || blockIdx.z > 0)
            return {NO_SCORE, 0};
        return {attention.sinks[kv_head * group + (first + query) % group], (float)counts};
    }

    __device__ uint32_t row(uint32_t query) const {
        return run.first_row + (first + query) / group;
    }

    __device__ size_t head_index(uint32_t query, uint32_t n_heads) const {
        return (size_t)row(query) * n_heads + kv_head * group + (first + query) % group;
    }

    /* The strip at `position`, if there is one. It starts on its way to L2. */
    template <typename Layout>
    __device__ const typename Layout::value *fetch_strip(const gpu_attention &attention,
                                                         uint32_t position) const {
        if (position > run.last_position)
            return nullptr;
        const uint32_t page = page_at(attention.rows, run.sequence, run.table, position);
        const auto *keys = Layout::keys(attention.cache, page, kv_head, position);
        if (threadIdx.x == 0)
            prefetch(keys, Layout::strip_bytes(attention.cache.head_size));
        return keys;
    }
};

/* The most queries that a run has for one KV head. */
static inline uint32_t most_queries(const gpu_attention &attention) {
    return attention.longest_run * (attention.n_heads / attention.cache.n_kv_heads);
}

/* Enough splits of `n_tiles` blocks a run and KV head to make `n_wanted` on each multiprocessor. */
partials plan_splits(const gpu_queue *queue, const gpu_attention &attention, uint32_t n_tiles,
                     uint32_t n_wanted, dim3 *blocks);

/* For a plain_layout and a tensor_layout. */
partials attend_plainly(gpu_queue *queue, const gpu_attention &attention);
partials attend_on_tensor_cores(gpu_queue *queue, const gpu_attention &attention);
