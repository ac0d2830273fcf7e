/* A weight matrix on the GPU.
 *
 * A row is cut into units, the share of one thread: 256 quantised weights, or 128 bytes of floats.
 * A unit keeps the file's bytes, in pieces of 16, and the pieces of a tile's 8 rows are
 * interleaved, so that every load of a warp takes whole cache lines:
 *
 *     [tile][unit] { pieces[piece][row], tails[row] }
 *
 * A tail is what is left of a unit after its whole pieces. Rows and columns are padded with zeros.
 */
#pragma once

#include "kernels/cuda/queue.h"
#include "kernels/format.h"

enum { GPU_TILE_ROWS = 8, GPU_UNIT_COLS = 256, GPU_FLOAT_UNIT_BYTES = 128 };

struct gpu_matrix {
    void *data; /* gpu_matrix_bytes of it, zeroed before the first write */
    uint32_t format, n_rows, n_cols;
    uint32_t n_tiles, n_units, unit_cols, unit_bytes;
};

bool gpu_runs_format(uint32_t format);

/* All but `data`. */
struct gpu_matrix gpu_matrix_shape(const struct format *format, uint32_t n_rows, uint32_t n_cols);
size_t gpu_matrix_bytes(const struct gpu_matrix *matrix);

/* Writes a rectangle. Its `rows` are in host memory, end to end as a file holds them, and are in
 * use until the queue is empty. */
void gpu_matrix_write(struct gpu_queue *queue, const struct gpu_matrix *matrix, uint32_t first_row,
                      uint32_t n_rows, uint32_t first_col, uint32_t n_cols, const void *rows);

/* Writes whole tiles as halves, in rows of n_units * unit_cols. */
void gpu_matrix_to_halves(struct gpu_queue *queue, const struct gpu_matrix *matrix,
                          uint32_t first_tile, uint32_t n_tiles, void *halves);
