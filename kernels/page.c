#include "kernels/page.h"

#include <string.h>

#include "kernels/half.h"

enum { BLOCK = 32, LINE_BYTES = 64 };

static size_t value_bytes(const struct page_shape *shape) {
    return format_is_quantised(shape->format) ? 1 : shape->format->block_bytes;
}

/* In bytes: the scales of one block of dimensions, for each slot's key or each slot's value. */
static size_t scales_at(const struct page_shape *shape, bool of_values, size_t dimension) {
    const size_t index = (of_values * shape->head_size + dimension) / BLOCK;
    return (2 * shape->head_size + index * sizeof(uint16_t)) * KV_PAGE_TOKENS;
}

/* Puts a run of GROUP_ROWS dimensions, of `size` bytes each, in their places. */
static inline void place(const struct page_shape *shape, char *page, size_t slot, size_t first,
                         const void *key, const void *value, size_t size) {
    const size_t lane = slot % GROUP_ROWS;
    char *keys = page + ((slot - lane) * shape->head_size + first * GROUP_ROWS + lane) * size;
    for (size_t i = 0; i < GROUP_ROWS; i++)
        memcpy(keys + i * GROUP_ROWS * size, (const char *)key + i * size, size);
    memcpy(page + ((shape->head_size + first) * KV_PAGE_TOKENS + slot * GROUP_ROWS) * size, value,
           GROUP_ROWS * size);
}

static void store_quantised(const struct page_shape *shape, char *page, size_t slot,
                            const float *key, const float *value) {
    for (size_t first = 0; first < shape->head_size; first += BLOCK) {
        struct input_32 blocks[2];
        shape->kernels->quantise[INPUT_32](key + first, BLOCK, &blocks[0]);
        shape->kernels->quantise[INPUT_32](value + first, BLOCK, &blocks[1]);
        for (size_t i = 0; i < BLOCK; i += GROUP_ROWS)
            place(shape, page, slot, first + i, blocks[0].quants + i, blocks[1].quants + i, 1);
        for (int is_value = 0; is_value < 2; is_value++)
            ((uint16_t *)(page + scales_at(shape, is_value, first)))[slot] =
                half_from_float(blocks[is_value].d);
    }
}

void page_store(const struct page_shape *shape, void *page, size_t slot, const float *key,
                const float *value) {
    if (format_is_quantised(shape->format)) {
        store_quantised(shape, page, slot, key, value);
        return;
    }
    for (size_t first = 0; first < shape->head_size; first += GROUP_ROWS)
        if (shape->format->block_bytes == sizeof(float)) {
            place(shape, page, slot, first, key + first, value + first, sizeof(float));
        } else {
            uint16_t halves[2][GROUP_ROWS];
            shape->kernels->to_halves(key + first, GROUP_ROWS, halves[0]);
            shape->kernels->to_halves(value + first, GROUP_ROWS, halves[1]);
            place(shape, page, slot, first, halves[0], halves[1], sizeof(uint16_t));
        }
}

const void *page_values(const struct page_shape *shape, const void *page) {
    return (const char *)page + KV_PAGE_TOKENS * shape->head_size * value_bytes(shape);
}

static void read_scales(const struct page_shape *shape, const char *page, bool of_values,
                        size_t dimension, float *scales) {
    shape->kernels->widen[FORMAT_F16](page + scales_at(shape, of_values, dimension),
                                      KV_PAGE_TOKENS / GROUP_ROWS, scales, GROUP_ROWS);
}

static void fetch(const char *next, size_t at, size_t bytes) {
    for (size_t i = 0; next && i < bytes; i += LINE_BYTES)
        __builtin_prefetch(next + at + i);
}

static void widen_keys(const struct page_shape *shape, const struct page_read *read) {
    for (size_t first = 0; first < shape->head_size; first += BLOCK) {
        float scales[KV_PAGE_TOKENS];
        read_scales(shape, read->page, false, first, scales);
        for (size_t slot = 0; slot < read->n_slots; slot += GROUP_ROWS) {
            const size_t at = slot * shape->head_size + first * GROUP_ROWS;
            fetch(read->next, at, (size_t)BLOCK * GROUP_ROWS);
            shape->kernels->scale_rows((const int8_t *)read->page + at, BLOCK, scales + slot,
                                       read->scratch + at);
        }
    }
}

static void widen_values(const struct page_shape *shape, const struct page_read *read) {
    const int8_t *quants = page_values(shape, read->page);
    for (size_t first = 0; first < shape->head_size; first += BLOCK) {
        float scales[KV_PAGE_TOKENS];
        read_scales(shape, read->page, true, first, scales);
        for (size_t row = first; row < first + BLOCK; row += GROUP_ROWS) {
            const size_t at = row * KV_PAGE_TOKENS + read->first_slot * GROUP_ROWS;
            fetch(read->next, at, read->n_slots * GROUP_ROWS);
            shape->kernels->scale_columns(quants + at, read->n_slots, scales + read->first_slot,
                                          read->scratch + at);
        }
    }
}

/* `stored` has `n_cols` columns. A quantised page has been widened into the scratch. */
static void multiply(const struct page_shape *shape, const struct page_read *read,
                     const char *stored, size_t n_cols, struct product *product) {
    const bool is_widened = format_is_quantised(shape->format);
    const struct format *format = is_widened ? format_get(FORMAT_F32) : shape->format;
    const char *weights = is_widened ? (const char *)read->scratch : stored;
    product->weights = weights + packed_group_bytes(format, read->first_slot);
    product->ahead = is_widened || !read->next ? weights : read->next;
    product->group_stride = packed_group_bytes(format, n_cols);
    shape->kernels->multiply[format_id(format)](product);
}

void page_multiply_keys(const struct page_shape *shape, const struct page_read *read,
                        struct product product) {
    if (format_is_quantised(shape->format))
        widen_keys(shape, read);
    product.n_groups = (read->n_slots + GROUP_ROWS - 1) / GROUP_ROWS;
    product.n_cols = shape->head_size;
    multiply(shape, read, read->page, shape->head_size, &product);
}

void page_multiply_values(const struct page_shape *shape, const struct page_read *read,
                          struct product product) {
    if (format_is_quantised(shape->format))
        widen_values(shape, read);
    product.n_groups = shape->head_size / GROUP_ROWS;
    product.n_cols = read->n_slots;
    multiply(shape, read, page_values(shape, read->page), KV_PAGE_TOKENS, &product);
}
