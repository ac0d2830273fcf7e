/* A page of the KV cache: one head's keys and values at KV_PAGE_TOKENS positions.
 *
 * The keys come first and then the values, and each side has its own format and size. Both are laid
 * out as packed weights: the keys with a row for each position, the values with a row for each
 * dimension. A quantised side holds quants in those places, and then a half float for each 32
 * dimensions of each position. In Q4_0 a byte holds dimensions i and i + 16 of those 32, so that no
 * two positions share one.
 *
 * A Q4_0 side holds its vectors spread (kernels/nibbles.h). Queries must then be spread as the keys
 * are, and a sum of spread values must be spread again to give the plain sum. */
#pragma once

#include "kernels/kernels.h"

enum { KV_PAGE_TOKENS = 64 };

struct page_side {
    const struct format *format; /* F16, F32, Q8_0 or Q4_0 */
    size_t size;                 /* a multiple of GROUP_ROWS and of the format's block */
};

struct page_shape {
    const struct kernels *kernels;
    struct page_side keys, values;
};

/* Takes a vector into the basis in which that side is stored, or back out of it. */
void page_change_basis(const struct page_side *side, float *x);

/* What one position has for one KV head. A head's queries are much alike from one position to the
 * next, so a Q4_0 key is rounded to suit those of its own, if there are any. */
struct page_entry {
    const float *key, *value, *queries;
    size_t n_queries;
};

/* `scratch` has room for two keys, and for two values. */
void page_store(const struct page_shape *shape, void *page, size_t slot,
                const struct page_entry *entry, float *scratch);

/* Zeroes the slots from `first_slot` on. It may lie at any alignment. */
void page_clear_from(struct page_side keys, struct page_side values, void *page, size_t first_slot);

struct page_read {
    const void *page;
    size_t first_slot, n_slots;
    const void *next; /* optional: the keys or values to fetch meanwhile */
    float *scratch;   /* KV_PAGE_TOKENS times the side's size */
};

/* Where a page's values start. Its keys start with it. */
const void *page_values(const struct page_shape *shape, const void *page);

/* These fill in the weights' side of `product`, and run it. Keys are read from slot 0, in whole
 * groups, and give a result for each slot. Values take an input for each slot. */
void page_multiply_keys(const struct page_shape *shape, const struct page_read *read,
                        struct product product);
void page_multiply_values(const struct page_shape *shape, const struct page_read *read,
                          struct product product);
