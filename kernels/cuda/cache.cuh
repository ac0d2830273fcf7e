/* The layout of a cache: [page][KV head][strip of tokens][keys, values], where
 *
 *     keys are   [dimension / n_terms][token][dimension % n_terms],
 *     values are [token / n_terms][dimension][token % n_terms].
 *
 * Both halves of attention then have one form: a load brings 8 terms of one column's sum, and a
 * warp's loads are neighbours. */
#pragma once

#include "kernels/cuda/device.cuh"

extern "C" {
#include "kernels/cuda/cache.h"
}

constexpr uint32_t PAGE = GPU_PAGE_TOKENS, CHUNK = 8;

template <typename T, uint32_t strip_tokens, uint32_t n_terms> struct cache_layout {
    using value = T;
    static constexpr uint32_t strip = strip_tokens;

    /* The strip that holds `position`, which is in `page`. */
    DEVICE T *keys(const gpu_cache &cache, uint32_t page, uint32_t kv_head, uint32_t position) {
        const size_t head = (size_t)page * cache.n_kv_heads + kv_head;
        return (T *)cache.data +
               (head * PAGE + position % PAGE / strip * strip) * 2 * cache.head_size;
    }

    DEVICE uint32_t index(uint32_t term, uint32_t column, uint32_t n_columns) {
        return (term / n_terms * n_columns + column) * n_terms + term % n_terms;
    }
};

template <typename T> struct plain_layout : cache_layout<T, PAGE, CHUNK> {
    DEVICE uint32_t key_column(uint32_t token) { return token; }
};

struct tensor_layout : cache_layout<__half, 32, 32> {
    /* Swaps two pairs of bits, so that each lane is left the scores of 8 tokens in a row. */
    DEVICE uint32_t key_column(uint32_t token) {
        return (token & 0x01) | (token & 0x06) << 2 | (token & 0x18) >> 2;
    }
};
