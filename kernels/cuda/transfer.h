/* Blocks of state to and from the layout of engine/exec/transfer.h, in the queue's scratch. */
#pragma once

#include "kernels/cuda/cache.h"

/* So many heads of a page, or strips of a slot. */
struct gpu_transfer {
    uint32_t block, first, count;
    bool is_import;
};

void gpu_transfer_heads(struct gpu_queue *queue, const struct gpu_cache *cache,
                        const struct gpu_transfer *transfer);

/* All of a slot's heads side by side, as one matrix. The strides are in floats. */
struct gpu_slots {
    float *data;
    uint32_t n_rows, n_cols, row_stride, col_stride;
};

void gpu_transfer_strips(struct gpu_queue *queue, const struct gpu_slots *slots,
                         const struct gpu_transfer *transfer);
