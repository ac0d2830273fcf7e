/* Positions: rotating by them, and keeping keys and values at them. */
#pragma once

#include "kernels/cuda/input.h"
#include "kernels/format.h"

enum { GPU_PAGE_TOKENS = 64 };

/* A page is contiguous, and what it holds beyond the stored positions is never used. */
struct gpu_cache {
    void *data;
    uint32_t format;                /* F32, F16 or Q8_0 */
    bool is_for_tensor_cores;       /* see gpu_suits_tensor_cores */
    uint32_t n_kv_heads, head_size; /* the latter a multiple of 16 and of a block, up to 512 */
};

static inline bool gpu_suits_tensor_cores(const struct gpu_queue *queue,
                                          const struct gpu_cache *cache) {
    return queue->has_tensor_cores && cache->format != FORMAT_F32 &&
           (cache->head_size == 64 || cache->head_size == 128 || cache->head_size == 256);
}

static inline size_t gpu_page_bytes(const struct gpu_cache *cache) {
    return format_bytes(format_get(cache->format),
                        (size_t)2 * cache->n_kv_heads * cache->head_size * GPU_PAGE_TOKENS);
}

struct gpu_row {
    uint32_t position, sequence;
    uint32_t table; /* where its sequence's page numbers begin in `pages` */
    uint32_t is_long;
};

/* No kernel writes these, so kernels read them before their turn. */
struct gpu_rows {
    const struct gpu_row *rows;
    const uint32_t *pages;
    uint32_t n_rows;
    uint32_t n_ring_pages; /* if not 0, each sequence has so many, in place of a table */
};

/* Pair i of each head turns by position * frequencies[i]. With no pairs, nothing does. */
struct gpu_rope {
    const float *frequencies, *long_frequencies; /* the second are for rows that are long */
    uint32_t head_size, n_pairs;
    bool pairs_are_adjacent; /* (2i, 2i + 1), not (i, i + n_pairs) */
    float magnitude;
};

struct gpu_rotation {
    const float *x;
    float *out;
    uint32_t width; /* 0: there is nothing to rotate */
    struct gpu_rope rope;
    struct gpu_norm norm; /* of each head, before it turns; its size is a multiple of 32 */
};

void gpu_rotate(struct gpu_queue *queue, const struct gpu_rows *rows,
                const struct gpu_rotation *rotation);

/* Stores each row's keys, rotated, and values. It rotates the queries in the same kernel. */
struct gpu_store_args {
    struct gpu_cache cache;
    struct gpu_rotation keys, queries; /* the former has no `out` */
    const float *values;
};

void gpu_store(struct gpu_queue *queue, const struct gpu_rows *rows,
               const struct gpu_store_args *store);
