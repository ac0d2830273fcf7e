/* A weight matrix on the GPU. Apart from padding, it has the file's bits in another order.
 *
 * It is cut into tiles of 16 rows, and those into units of 256 columns, padded with zeros:
 *
 *     [tile][unit] { slabs[slab][piece][lane], headers[row] }
 *
 * A warp loads a slab in pieces of 16 bytes a lane, and then holds an operand of the tensor cores:
 * lane 4 g + t has rows g and g + 8, and of every 128 columns the group of 32 with number t. So no
 * two lanes decode the same scale. A header is what a row's blocks hold besides their quants. */
#pragma once

#include "kernels/cuda/queue.h"
#include "kernels/format.h"

enum { GPU_TILE_ROWS = 16, GPU_UNIT_COLS = 256 };

struct gpu_matrix {
    void *data; /* gpu_matrix_bytes of it, zeroed before the first write */
    uint32_t format, n_rows, n_cols;
    uint32_t n_tiles, n_units, unit_bytes;
};

bool gpu_runs_format(uint32_t format);

/* All but `data`. */
struct gpu_matrix gpu_matrix_shape(const struct format *format, uint32_t n_rows, uint32_t n_cols);

static inline size_t gpu_tiles_bytes(const struct gpu_matrix *matrix, size_t n_tiles) {
    return n_tiles * matrix->n_units * matrix->unit_bytes;
}

static inline size_t gpu_matrix_bytes(const struct gpu_matrix *matrix) {
    return gpu_tiles_bytes(matrix, matrix->n_tiles);
}

/* Writes a rectangle. Its `rows` are in host memory, end to end as a file holds them, and are in
 * use until the queue is empty. */
void gpu_matrix_write(struct gpu_queue *queue, const struct gpu_matrix *matrix, uint32_t first_row,
                      uint32_t n_rows, uint32_t first_col, uint32_t n_cols, const void *rows);
