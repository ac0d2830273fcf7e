#include "kernels/cuda/slab.cuh"

constexpr uint32_t PACK_THREADS = 128;

bool gpu_runs_format(uint32_t format) {
    return with_format(format, [](auto) {});
}

gpu_matrix gpu_matrix_shape(const format *format, uint32_t n_rows, uint32_t n_cols) {
    gpu_matrix matrix = {};
    matrix.format = format_id(format);
    matrix.n_rows = n_rows;
    matrix.n_cols = n_cols;
    matrix.n_tiles = divide_up(n_rows, GPU_TILE_ROWS);
    matrix.n_units = divide_up(n_cols, GPU_UNIT_COLS);
    matrix.unit_bytes = GPU_TILE_ROWS * format_bytes(format, GPU_UNIT_COLS);
    return matrix;
}

/* Word `word` of those that a slab has for a row, in the lane that holds column `col`. */
template <typename F>
DEVICE char *word_in_unit(char *unit, uint32_t row, uint32_t col, uint32_t word) {
    const uint32_t octet = col / (QUAD * GROUP) * QUAD + col % GROUP / OCTET;
    return unit + octet / F::slab_octets * slab_bytes<F> +
           word_place<F>(row % OCTET * QUAD + col / GROUP % QUAD,
                         row / OCTET * F::row_words + word);
}

template <typename F>
DEVICE void pack_float(char *unit, uint32_t row, uint32_t col, const char *weight) {
    const uint32_t byte = col % (F::slab_octets * OCTET) * F::weight_bytes;
    for (uint32_t i = 0; i < F::weight_bytes; i++)
        word_in_unit<F>(unit, row, col, byte / 4)[byte % 4 + i] = weight[i];
}

/* The group of 32 that begins at `col`, and with a block's first group its part of the header. */
template <typename F>
DEVICE void pack_group(char *unit, uint32_t row, uint32_t col, const typename F::block &block) {
    constexpr uint32_t block_cols = F::block_groups * GROUP;
    uint32_t words[F::row_words] = {};
    UNROLL
    for (uint32_t i = 0; i < GROUP; i++) {
        const uint32_t code = F::code(block, col % block_cols + i), side = i % 2 * 16;
        const uint32_t low = bit_place<F>(i / 2, F::low_bits);
        words[low / 16] |= code % (1U << F::low_bits) << (side + low % 16);
        if constexpr (F::high_bits > 0) {
            const uint32_t high = bit_place<F>(i / 2, F::high_bits);
            words[F::low_bits + high / 16] |= code >> F::low_bits << (side + high % 16);
        }
    }
    UNROLL
    for (uint32_t i = 0; i < F::row_words; i++)
        *(uint32_t *)word_in_unit<F>(unit, row, col, i) = words[i];
    constexpr uint32_t n_bytes = F::header_bytes * F::block_groups / UNIT_GROUPS;
    char *header = unit + quants_bytes<F> + row * F::header_bytes + col / block_cols * n_bytes;
    for (uint32_t i = 0; col % block_cols == 0 && i < n_bytes; i++)
        header[i] = ((const char *)&block)[(F::first_header_byte + i) % sizeof block];
}

/* A block for each row. */
static __global__ void pack(gpu_matrix matrix, uint32_t first_row, uint32_t first_col,
                            uint32_t n_cols, const char *rows, uint32_t row_bytes) {
    take_turn();
    const uint32_t row = (first_row + blockIdx.x) % GPU_TILE_ROWS;
    const size_t tile = (first_row + blockIdx.x) / GPU_TILE_ROWS;
    const char *from = rows + (size_t)blockIdx.x * row_bytes;
    with_format(matrix.format, [&](auto format) {
        using F = decltype(format);
        constexpr uint32_t step = F::is_quantised ? GROUP : 1;
        NO_UNROLL
        for (uint32_t i = threadIdx.x * step; i < n_cols; i += blockDim.x * step) {
            const uint32_t col = first_col + i;
            char *unit =
                (char *)matrix.data + (tile * matrix.n_units + col / GPU_UNIT_COLS) * unit_bytes<F>;
            if constexpr (F::is_quantised)
                pack_group<F>(unit, row, col % GPU_UNIT_COLS,
                              ((const typename F::block *)from)[i / GROUP / F::block_groups]);
            else
                pack_float<F>(unit, row, col % GPU_UNIT_COLS, from + i * F::weight_bytes);
        }
    });
}

void gpu_matrix_write(gpu_queue *queue, const gpu_matrix *matrix, uint32_t first_row,
                      uint32_t n_rows, uint32_t first_col, uint32_t n_cols, const void *rows) {
    const size_t row_bytes = format_bytes(format_get(matrix->format), n_cols);
    for (uint32_t done = 0, count; done < n_rows; done += count) {
        count = min_size(n_rows - done, queue->scratch_bytes / row_bytes);
        gpu_copy(queue, queue->scratch, (const char *)rows + done * row_bytes, count * row_bytes);
        launch(queue, pack, {count, PACK_THREADS}, *matrix, first_row + done, first_col, n_cols,
               (const char *)queue->scratch, row_bytes);
    }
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
