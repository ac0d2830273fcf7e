#include "kernels/page.h"

#include <string.h>

#include "kernels/half.h"
#include "kernels/nibbles.h"

enum { BLOCK = NIBBLES_BLOCK, LINE_BYTES = 64 };

static bool has_nibbles(const struct page_side *side) {
    return side->format->block_bytes == sizeof(uint16_t) + BLOCK / 2;
}

/* What so many of a side's numbers take, without their scales. */
static size_t plain_bytes(const struct page_side *side, size_t n) {
    return !format_is_quantised(side->format) ? n * side->format->block_bytes
           : has_nibbles(side)                ? n / 2
                                              : n;
}

/* In bytes: each slot's scale for the block that has that dimension. */
static size_t scales_at(const struct page_side *side, size_t dimension) {
    return (plain_bytes(side, side->size) + dimension / BLOCK * sizeof(uint16_t)) * KV_PAGE_TOKENS;
}

void page_change_basis(const struct page_side *side, float *x) {
    if (has_nibbles(side))
        nibbles_spread(x, side->size);
}

/* One slot's key or value. It is stored as `n_items` floats, halves or bytes. */
struct place {
    char *side;
    size_t slot, n_items;
    bool is_value;
};

/* Puts GROUP_ROWS items of `size` bytes each in their places, from item `first` on. */
static inline void put(const struct place *place, size_t first, const void *items, size_t size) {
    const size_t slot = place->slot, lane = slot % GROUP_ROWS;
    if (place->is_value) {
        memcpy(place->side + (first * KV_PAGE_TOKENS + slot * GROUP_ROWS) * size, items,
               GROUP_ROWS * size);
        return;
    }
    char *keys = place->side + ((slot - lane) * place->n_items + first * GROUP_ROWS + lane) * size;
    for (size_t i = 0; i < GROUP_ROWS; i++)
        memcpy(keys + i * GROUP_ROWS * size, (const char *)items + i * size, size);
}

static void put_scale(const struct page_side *side, const struct place *place, size_t dimension,
                      float scale) {
    ((uint16_t *)(place->side + scales_at(side, dimension)))[place->slot] = half_from_float(scale);
}

static const float *sum_queries(const struct page_entry *entry, size_t size, float *sum) {
    memcpy(sum, entry->queries, size * sizeof *sum);
    for (size_t query = 1; query < entry->n_queries; query++)
        for (size_t i = 0; i < size; i++)
            sum[i] += entry->queries[query * size + i];
    nibbles_spread(sum, size);
    return sum;
}

static void store_nibbles(const struct page_side *side, struct place place,
                          const struct page_entry *entry, float *scratch) {
    const float *x = place.is_value ? entry->value : entry->key;
    const float *probe = place.is_value || !entry->n_queries
                             ? NULL
                             : sum_queries(entry, side->size, scratch + side->size);
    place.n_items /= 2;
    nibbles_spread(memcpy(scratch, x, side->size * sizeof *x), side->size);
    for (size_t first = 0; first < side->size; first += BLOCK) {
        uint8_t pairs[BLOCK / 2];
        put_scale(side, &place, first,
                  nibbles_round(scratch + first, probe ? probe + first : NULL, pairs));
        put(&place, first / 2, pairs, 1);
    }
}

static void store_bytes(const struct kernels *kernels, const struct page_side *side,
                        struct place place, const float *x) {
    for (size_t first = 0; first < side->size; first += BLOCK) {
        struct input_32 block;
        kernels->quantise[INPUT_32](x + first, BLOCK, &block);
        for (size_t i = 0; i < BLOCK; i += GROUP_ROWS)
            put(&place, first + i, block.quants + i, 1);
        put_scale(side, &place, first, block.d);
    }
}

static void store_floats(const struct kernels *kernels, const struct page_side *side,
                         struct place place, const float *x) {
    for (size_t first = 0; first < side->size; first += GROUP_ROWS)
        if (side->format->block_bytes == sizeof(float)) {
            put(&place, first, x + first, sizeof(float));
        } else {
            uint16_t halves[GROUP_ROWS];
            kernels->to_halves(x + first, GROUP_ROWS, halves);
            put(&place, first, halves, sizeof(uint16_t));
        }
}

void page_store(const struct page_shape *shape, void *page, size_t slot,
                const struct page_entry *entry, float *scratch) {
    for (int is_value = 0; is_value < 2; is_value++) {
        const struct page_side *side = is_value ? &shape->values : &shape->keys;
        const float *x = is_value ? entry->value : entry->key;
        const struct place place = {.side = is_value ? (char *)page_values(shape, page) : page,
                                    .slot = slot,
                                    .n_items = side->size,
                                    .is_value = is_value};
        if (!format_is_quantised(side->format))
            store_floats(shape->kernels, side, place, x);
        else if (has_nibbles(side))
            store_nibbles(side, place, entry, scratch);
        else
            store_bytes(shape->kernels, side, place, x);
    }
}

static void clear_slot(const struct page_side *side, struct place place) {
    static const float zeros[GROUP_ROWS];
    const bool is_quantised = format_is_quantised(side->format);
    place.n_items = has_nibbles(side) ? side->size / 2 : side->size;
    for (size_t first = 0; first < place.n_items; first += GROUP_ROWS)
        put(&place, first, zeros, is_quantised ? 1 : side->format->block_bytes);
    for (size_t first = 0; is_quantised && first < side->size; first += BLOCK)
        memset(place.side + scales_at(side, first) + place.slot * sizeof(uint16_t), 0,
               sizeof(uint16_t));
}

void page_clear_from(struct page_side keys, struct page_side values, void *page,
                     size_t first_slot) {
    char *at = page;
    for (int is_value = 0; is_value < 2; is_value++) {
        const struct page_side *side = is_value ? &values : &keys;
        for (size_t slot = first_slot; slot < KV_PAGE_TOKENS; slot++)
            clear_slot(side, (struct place){.side = at, .slot = slot, .is_value = is_value});
        at += format_bytes(side->format, KV_PAGE_TOKENS * side->size);
    }
}

const void *page_values(const struct page_shape *shape, const void *page) {
    /* This is format_bytes, without a division by a variable. */
    const struct format *format = shape->keys.format;
    const size_t n = KV_PAGE_TOKENS * shape->keys.size;
    return (const char *)page + (format_is_quantised(format) ? n / BLOCK : n) * format->block_bytes;
}

static void read_scales(const struct kernels *kernels, const struct page_side *side,
                        const int8_t *quants, size_t dimension, float *scales) {
    kernels->widen[FORMAT_F16](quants + scales_at(side, dimension), KV_PAGE_TOKENS / GROUP_ROWS,
                               scales, GROUP_ROWS);
}

static void fetch(const char *next, size_t at, size_t bytes) {
    for (size_t i = 0; next && i < bytes; i += LINE_BYTES)
        __builtin_prefetch(next + at + i);
}

static void widen_keys(const struct page_shape *shape, const struct page_read *read) {
    const struct page_side *side = &shape->keys;
    const int8_t *quants = read->page;
    for (size_t first = 0; first < side->size; first += BLOCK) {
        float scales[KV_PAGE_TOKENS];
        read_scales(shape->kernels, side, quants, first, scales);
        for (size_t slot = 0; slot < read->n_slots; slot += GROUP_ROWS) {
            const size_t at = slot * side->size + first * GROUP_ROWS;
            float *out = read->scratch + at;
            fetch(read->next, plain_bytes(side, at), plain_bytes(side, (size_t)BLOCK * GROUP_ROWS));
            if (has_nibbles(side))
                shape->kernels->scale_nibble_rows(quants + at / 2, BLOCK / 2, scales + slot, out,
                                                  out + (size_t)BLOCK / 2 * GROUP_ROWS);
            else
                shape->kernels->scale_rows(quants + at, BLOCK, scales + slot, out);
        }
    }
}

static void widen_values(const struct page_shape *shape, const struct page_read *read) {
    const struct page_side *side = &shape->values;
    const int8_t *quants = page_values(shape, read->page);
    const size_t n_skipped = read->first_slot * GROUP_ROWS;
    const size_t n_rows_at_once = has_nibbles(side) ? BLOCK : GROUP_ROWS;
    for (size_t first = 0; first < side->size; first += BLOCK) {
        float scales[KV_PAGE_TOKENS];
        read_scales(shape->kernels, side, quants, first, scales);
        for (size_t row = first; row < first + BLOCK; row += n_rows_at_once) {
            const size_t at = plain_bytes(side, row * KV_PAGE_TOKENS) + n_skipped;
            float *out = read->scratch + row * KV_PAGE_TOKENS + n_skipped;
            fetch(read->next, at, read->n_slots * GROUP_ROWS);
            if (has_nibbles(side))
                shape->kernels->scale_nibble_columns(quants + at, read->n_slots,
                                                     scales + read->first_slot, out,
                                                     out + (size_t)GROUP_ROWS * KV_PAGE_TOKENS);
            else
                shape->kernels->scale_columns(quants + at, read->n_slots, scales + read->first_slot,
                                              out);
        }
    }
}

/* `stored` has `n_cols` columns. A quantised side has been widened into the scratch. */
static void multiply(const struct kernels *kernels, const struct format *stored_format,
                     const struct page_read *read, const char *stored, size_t n_cols,
                     struct product *product) {
    const bool is_widened = format_is_quantised(stored_format);
    const struct format *format = is_widened ? format_get(FORMAT_F32) : stored_format;
    const char *weights = is_widened ? (const char *)read->scratch : stored;
    product->weights = weights + packed_group_bytes(format, read->first_slot);
    product->ahead = is_widened || !read->next ? weights : read->next;
    product->group_stride = packed_group_bytes(format, n_cols);
    kernels->multiply[format_id(format)](product);
}

void page_multiply_keys(const struct page_shape *shape, const struct page_read *read,
                        struct product product) {
    if (format_is_quantised(shape->keys.format))
        widen_keys(shape, read);
    product.n_groups = (read->n_slots + GROUP_ROWS - 1) / GROUP_ROWS;
    product.n_cols = shape->keys.size;
    multiply(shape->kernels, shape->keys.format, read, read->page, shape->keys.size, &product);
}

void page_multiply_values(const struct page_shape *shape, const struct page_read *read,
                          struct product product) {
    if (format_is_quantised(shape->values.format))
        widen_values(shape, read);
    product.n_groups = shape->values.size / GROUP_ROWS;
    product.n_cols = read->n_slots;
    multiply(shape->kernels, shape->values.format, read, page_values(shape, read->page),
             KV_PAGE_TOKENS, &product);
}
