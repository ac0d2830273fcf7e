#include "kernels/cuda/formats.cuh"

constexpr uint32_t PACK_THREADS = 256;
constexpr uint32_t EXPAND_UNITS = 8, EXPAND_THREADS = 128; /* in a block */
constexpr uint32_t EXPAND_COLS = 8;                        /* a thread's, one 16-byte store */

bool gpu_runs_format(uint32_t format) {
    return with_unit_type(format, [](auto) {});
}

gpu_matrix gpu_matrix_shape(const format *format, uint32_t n_rows, uint32_t n_cols) {
    gpu_matrix matrix = {};
    matrix.format = format_id(format);
    matrix.n_rows = n_rows;
    matrix.n_cols = n_cols;
    matrix.unit_cols = format_is_quantised(format) ? (uint32_t)GPU_UNIT_COLS
                                                   : GPU_FLOAT_UNIT_BYTES / format->block_bytes;
    matrix.unit_bytes = format_bytes(format, matrix.unit_cols);
    matrix.n_tiles = divide_up(n_rows, GPU_TILE_ROWS);
    matrix.n_units = divide_up(n_cols, matrix.unit_cols);
    return matrix;
}

size_t gpu_matrix_bytes(const gpu_matrix *matrix) {
    return (size_t)matrix->n_tiles * GPU_TILE_ROWS * matrix->n_units * matrix->unit_bytes;
}

/* A block for each row. */
static __global__ void pack(gpu_matrix matrix, uint32_t first_row, uint32_t first_byte,
                            const char *rows, uint32_t row_bytes) {
    take_turn();
    const uint32_t tile = (first_row + blockIdx.x) / GPU_TILE_ROWS, bytes = matrix.unit_bytes;
    const uint32_t row = (first_row + blockIdx.x) % GPU_TILE_ROWS;
    for (uint32_t i = threadIdx.x; i < row_bytes; i += blockDim.x) {
        const uint32_t at = first_byte + i;
        const size_t index = (size_t)tile * matrix.n_units + at / bytes;
        tile_unit(matrix, bytes, index)[byte_in_tile(bytes, index, row, at % bytes)] =
            rows[(size_t)blockIdx.x * row_bytes + i];
    }
}

void gpu_matrix_write(gpu_queue *queue, const gpu_matrix *matrix, uint32_t first_row,
                      uint32_t n_rows, uint32_t first_col, uint32_t n_cols, const void *rows) {
    const size_t first_byte = format_bytes(format_get(matrix->format), first_col);
    const size_t row_bytes = format_bytes(format_get(matrix->format), n_cols);
    for (uint32_t done = 0, count; done < n_rows; done += count) {
        count = min_size(n_rows - done, queue->scratch_bytes / row_bytes);
        gpu_copy(queue, queue->scratch, (const char *)rows + done * row_bytes, count * row_bytes);
        launch(queue, pack, {count, PACK_THREADS}, *matrix, first_row + done, first_byte,
               (const char *)queue->scratch, row_bytes);
    }
}

template <typename Unit> DEVICE uint4 unpack_halves(const uint32_t *unit, uint32_t col) {
    float values[EXPAND_COLS];
    if constexpr (Unit::is_quantised) {
        const uint32_t group = col / GROUP, word = col % GROUP / 4;
        const scaling scales = Unit::scales(unit, group);
        const float scale = word < GROUP_WORDS / 2 ? scales.scale : scales.late_scale;
        const float offset = word < GROUP_WORDS / 2 ? scales.offset : scales.late_offset;
        const int quants[] = {Unit::quants(unit, group, word), Unit::quants(unit, group, word + 1)};
        UNROLL
        for (uint32_t i = 0; i < EXPAND_COLS; i++)
            values[i] = scale * (float)(int8_t)(quants[i / 4] >> (i % 4 * 8)) + offset;
    } else {
        UNROLL
        for (uint32_t i = 0; i < EXPAND_COLS; i++)
            values[i] = Unit::value(unit, col + i);
    }
    return to_half_octet(values, 1);
}

/* Units pass through shared memory, so that stores run along rows as loads ran across them. */
static __global__ void __launch_bounds__(EXPAND_THREADS)
    expand(gpu_matrix matrix, uint32_t first_tile, uint4 *halves) {
    __shared__ uint32_t units[EXPAND_UNITS * GPU_TILE_ROWS][unit_words<q8_0_unit> + 1];
    let_next_start();
    const uint32_t first_unit = blockIdx.y * EXPAND_UNITS;
    const uint32_t n_staged = min(EXPAND_UNITS, matrix.n_units - first_unit) * GPU_TILE_ROWS;
    const size_t first_index = (size_t)(first_tile + blockIdx.x) * matrix.n_units + first_unit;
    with_unit_type(matrix.format, [&](auto type) {
        using Unit = decltype(type);
        constexpr uint32_t n_stores = Unit::cols / EXPAND_COLS;
        if (threadIdx.x < n_staged)
            load_unit<Unit>(matrix, first_index + threadIdx.x / GPU_TILE_ROWS,
                            threadIdx.x % GPU_TILE_ROWS, units[threadIdx.x]);
        __syncthreads();
        await_earlier();
        const uint32_t store = threadIdx.x % n_stores;
        for (uint32_t i = threadIdx.x / n_stores; i < n_staged; i += EXPAND_THREADS / n_stores) {
            const size_t row = (size_t)blockIdx.x * GPU_TILE_ROWS + i % GPU_TILE_ROWS;
            halves[(row * matrix.n_units + first_unit + i / GPU_TILE_ROWS) * n_stores + store] =
                unpack_halves<Unit>(units[i], store * EXPAND_COLS);
        }
    });
}

void gpu_matrix_to_halves(gpu_queue *queue, const gpu_matrix *matrix, uint32_t first_tile,
                          uint32_t n_tiles, void *halves) {
    const dim3 blocks(n_tiles, divide_up(matrix->n_units, EXPAND_UNITS));
    launch(queue, expand, {blocks, EXPAND_THREADS}, *matrix, first_tile, (uint4 *)halves);
}

bool gpu_probe(gpu_queue *queue) {
    cudaFuncAttributes attributes;
    if (!gpu_check(queue, cudaFuncGetAttributes(&attributes, pack)))
        return false;
    /* The code counts, not the GPU: older PTX runs on a new GPU, but awaits nothing. */
    queue->overlaps = attributes.ptxVersion >= 90;
    queue->has_tensor_cores = attributes.ptxVersion >= 75;
    return true;
}
