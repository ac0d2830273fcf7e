/* The layout of a cache: [page][KV head][strip of tokens][keys, values], where
 *
 *     keys are   [dimension / n_terms][token][dimension % n_terms],
 *     values are [token / n_terms][dimension][token % n_terms].
 *
 * Both halves of attention then have one form: a load brings 8 terms of one column's sum, and a
 * warp's loads are neighbours. In Q8_0 those are bytes, and the strip ends with their scales, as
 * halves: [keys, values][dimension / 32][token]. */
#pragma once

#include "kernels/cuda/device.cuh"

extern "C" {
#include "kernels/cuda/cache.h"
}

constexpr uint32_t PAGE = GPU_PAGE_TOKENS, CHUNK = 8, SCALE_DIMENSIONS = 32, TENSOR_STRIP = 32;

DEVICE uint32_t page_at(const gpu_rows &rows, uint32_t sequence, uint32_t table,
                        uint32_t position) {
    return rows.n_ring_pages ? sequence * rows.n_ring_pages + position / PAGE % rows.n_ring_pages
                             : rows.pages[table + position / PAGE];
}

template <typename T, uint32_t strip_tokens, uint32_t n_terms> struct cache_layout {
    using value = T;
    static constexpr uint32_t strip = strip_tokens;
    static constexpr bool is_quantised = sizeof(T) == 1;

    DEVICE uint32_t strip_bytes(uint32_t head_size) {
        return 2 * strip / SCALE_DIMENSIONS * head_size *
               (SCALE_DIMENSIONS * sizeof(T) + is_quantised * sizeof(__half));
    }

    /* The strip that holds `position`, which is in `page`. */
    DEVICE T *keys(const gpu_cache &cache, uint32_t page, uint32_t kv_head, uint32_t position) {
        const size_t head = (size_t)page * cache.n_kv_heads + kv_head;
        return (T *)((char *)cache.data +
                     (head * PAGE + position % PAGE) / strip * strip_bytes(cache.head_size));
    }

    /* Each token's, for a dimension of the keys, or past head_size of the values. */
    DEVICE __half *scales(const T *keys, uint32_t head_size, uint32_t dimension) {
        return (__half *)(keys + 2 * strip * head_size) + dimension / SCALE_DIMENSIONS * strip;
    }

    DEVICE uint32_t index(uint32_t term, uint32_t column, uint32_t n_columns) {
        return (term / n_terms * n_columns + column) * n_terms + term % n_terms;
    }
};

template <typename T> struct plain_layout : cache_layout<T, PAGE, CHUNK> {
    DEVICE uint32_t key_column(uint32_t token) { return token; }
};

template <typename T> struct tensor_layout : cache_layout<T, TENSOR_STRIP, TENSOR_STRIP> {
    /* Swaps two pairs of bits, so that each lane is left the scores of 8 tokens in a row. */
    DEVICE uint32_t key_column(uint32_t token) {
        return (token & 0x01) | (token & 0x06) << 2 | (token & 0x18) >> 2;
    }
};

/* Calls `use` with a value of the cache's layout type. */
template <typename Use> static auto with_plain_layout(const gpu_cache &cache, Use use) {
    return cache.format == FORMAT_F32   ? use(plain_layout<float>())
           : cache.format == FORMAT_F16 ? use(plain_layout<__half>())
                                        : use(plain_layout<int8_t>());
}

template <typename Use> static auto with_tensor_layout(const gpu_cache &cache, Use use) {
    return cache.format == FORMAT_F16 ? use(tensor_layout<__half>()) : use(tensor_layout<int8_t>());
}
