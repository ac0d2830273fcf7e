/* State: what a layer remembers of earlier tokens. It lives on a device, in blocks of equal size.
 *
 * The master decides what each block holds, and a step tells the devices. So they need not know
 * which blocks are free or shared, and any kind can be forked and rewound by naming other blocks.
 */
#pragma once

#include <stdint.h>

#include "engine/base/error.h"
#include "kernels/format.h"

enum { PAGE_TOKENS = 64, MAX_PAGES = 1 << 18, MAX_SLOTS = 1 << 13, MAX_RATIO = 1 << 10 };

enum state_kind {
    /* Keys and values in pages of PAGE_TOKENS positions. Each sequence has a table of its pages. */
    STATE_PAGED,
    /* Such pages for a sliding window. Each sequence has `n_ring_pages`, which it uses in turn. */
    STATE_RING,
    /* Slots, each with a summary of all of a sequence up to one position: for each head a matrix
     * of F32, key_size by value_size. A step reads one slot and writes another, so that the earlier
     * one remains as a snapshot for as long as the master likes. */
    STATE_RECURRENT,
    STATE_KIND_COUNT,
};

/* Each is FORMAT_F32, or for pages also FORMAT_F16, FORMAT_Q8_0 or FORMAT_Q4_0. */
struct cache_formats {
    uint32_t keys, values;
};

#define CACHE_OF(format) ((struct cache_formats){.keys = (format), .values = (format)})

struct state_shape {
    uint32_t kind; /* enum state_kind */
    struct cache_formats formats;
    uint32_t n_heads, key_size, value_size;
    uint32_t n_blocks; /* pages or slots */
    /* If not 0, a page holds plain rows of `key_size` in the keys' format, and no values. A row
     * stands for this many positions, a power of two, and lies in the page of the last of them. */
    uint32_t ratio;
};

/* Of each head. */
static inline uint32_t state_page_rows(const struct state_shape *shape) {
    return shape->ratio < PAGE_TOKENS ? PAGE_TOKENS / shape->ratio : 1;
}

/* Not every back end keeps such pages. */
static inline bool state_has_nibbles(const struct state_shape *shape) {
    return shape->formats.keys == FORMAT_Q4_0 || shape->formats.values == FORMAT_Q4_0;
}
static inline bool state_is_mixed(const struct state_shape *shape) {
    return shape->kind != STATE_RECURRENT && !shape->ratio &&
           (shape->formats.keys != shape->formats.values || shape->key_size != shape->value_size);
}

MUST_CHECK bool state_shape_check(const struct state_shape *shape, struct error *err);

/* Of a checked shape. The second is what a device's memory limit is charged. */
uint64_t state_block_bytes(const struct state_shape *shape);
uint64_t state_shape_bytes(const struct state_shape *shape);
