/* State: what a layer remembers of earlier tokens. It lives on a device, in blocks of equal size.
 *
 * The master decides what each block holds, and a step tells the devices. So they need not know
 * which blocks are free or shared, and any kind can be forked and rewound by naming other blocks.
 */
#pragma once

#include <stdint.h>

#include "engine/base/error.h"

enum { PAGE_TOKENS = 64, MAX_PAGES = 1 << 18, MAX_SLOTS = 1 << 13 };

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

struct state_shape {
    uint32_t kind;   /* enum state_kind */
    uint32_t format; /* FORMAT_F32; for pages also FORMAT_F16 or FORMAT_Q8_0 */
    uint32_t n_heads, key_size, value_size;
    uint32_t n_blocks; /* pages or slots */
};

MUST_CHECK bool state_shape_check(const struct state_shape *shape, struct error *err);

/* Of a checked shape. The second is what a device's memory limit is charged. */
uint64_t state_block_bytes(const struct state_shape *shape);
uint64_t state_shape_bytes(const struct state_shape *shape);
