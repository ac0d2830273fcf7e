/* Transfers: blocks of state on their way out of a device, or into one.
 *
 * Every back end hands blocks out and takes them in one layout, whatever its own is, so that a
 * block can move to another kind of device. In that layout a share's part of a layer is one run of
 * the whole layer's bytes, so it can also move to another cut of the model:
 *
 *     keys and values   [head], each as in kernels/page.h
 *     plain rows        [head][row], each as in kernels/row_cache.h
 *     a slot            [head][value_size / 16][key_size][16], of F32 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_TRANSFER_BYTES = 64 << 20, SLOT_STRIP = 16 };

struct block_id {
    uint32_t state; /* a handle */
    uint32_t index; /* of a page or a slot */
};

struct transfer {
    const struct block_id *blocks;
    size_t n_blocks;
    bool is_import;
    const void *bytes; /* of an import: the blocks, end to end and at any alignment */
    size_t size;
};

/* An export's blocks, end to end. There are none for an import, or if a reset lost them. */
struct transfer_result {
    bool has_come;
    const void *bytes;
    size_t size;
};
