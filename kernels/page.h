/* A page of the KV cache: one head's keys and values at KV_PAGE_TOKENS positions.
 *
 * The keys come first and then the values, both laid out as packed weights: the keys with a row for
 * each position, the values with a row for each dimension. A Q8_0 page holds quants in those
 * places, and then a half float for each 32 dimensions of each key and of each value. */
#pragma once

#include "kernels/kernels.h"

enum { KV_PAGE_TOKENS = 64 };

struct page_shape {
    const struct kernels *kernels;
    const struct format *format; /* F16, F32 or Q8_0 */
    size_t head_size;            /* a multiple of GROUP_ROWS and of the format's block */
};

static inline size_t page_bytes(const struct format *format, size_t head_size) {
    return format_bytes(format, head_size * KV_PAGE_TOKENS * 2);
}

void page_store(const struct page_shape *shape, void *page, size_t slot, const float *key,
                const float *value);

struct page_read {
    const void *page;
    size_t first_slot, n_slots;
    const void *next; /* optional: the keys or values to fetch meanwhile */
    float *scratch;   /* KV_PAGE_TOKENS * head_size floats */
};

/* Where a page's values start. Its keys start with it. */
const void *page_values(const struct page_shape *shape, const void *page);

/* These fill in the weights' side of `product`, and run it. Keys are read from slot 0, in whole
 * groups, and give a result for each slot. Values take an input for each slot. */
void page_multiply_keys(const struct page_shape *shape, const struct page_read *read,
                        struct product product);
void page_multiply_values(const struct page_shape *shape, const struct page_read *read,
                          struct product product);
