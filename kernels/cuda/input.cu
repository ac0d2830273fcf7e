#include "kernels/cuda/input.cuh"

constexpr uint32_t HALVING_THREADS = 512;
constexpr int LARGEST_EXPONENT = 15; /* of a half */
constexpr int SMALLEST_SCALE_EXPONENT = -100;

size_t gpu_input_bytes(size_t n_rows, size_t n_cols, bool is_quantised) {
    return divide_up(n_cols, GPU_UNIT_COLS) * n_rows *
           (is_quantised ? sizeof(input_unit) : GPU_UNIT_COLS * sizeof(float));
}

static __global__ void prepare(const float *rows, gpu_input input) {
    take_turn();
    const uint32_t row = blockIdx.y, col = grid_thread();
    store_input(input, row, col, col < input.n_cols ? rows[(size_t)row * input.n_cols + col] : 0);
}

void gpu_prepare(gpu_queue *queue, const float *rows, const gpu_input *input) {
    const dim3 blocks(divide_up(input->n_cols, GPU_UNIT_COLS), input->n_rows);
    if (input->quants || input->floats)
        launch(queue, prepare, {blocks, GPU_UNIT_COLS}, rows, *input);
}

size_t gpu_halves_bytes(size_t n_rows, size_t n_cols) {
    return sizeof(__half) * max_size(n_rows * gpu_halves_stride(n_cols),
                                     GPU_BATCH_ROWS * round_up(n_cols, WARP_COLS));
}

/* Zeros past the end of the row. */
DEVICE octet load_octet(const float *x, uint32_t col, uint32_t n_cols) {
    if (n_cols % OCTET == 0 && col < n_cols)
        return *(const octet *)(x + col);
    octet loaded;
    UNROLL
    for (uint32_t i = 0; i < OCTET; i++)
        loaded.values[i] = col + i < n_cols ? x[col + i] : 0;
    return loaded;
}

/* The blocks along y share a row, and each finds its scale for itself. */
static __global__ void __launch_bounds__(HALVING_THREADS)
    to_halves(const float *rows, gpu_halves input, uint32_t n_padded) {
    take_turn();
    constexpr uint32_t block_cols = HALVING_THREADS * OCTET;
    const uint32_t row = blockIdx.x;
    const float *x = rows + (size_t)row * input.n_cols;
    float largest = 0;
    for (uint32_t col = threadIdx.x * OCTET; col < input.n_cols; col += block_cols) {
        UNROLL
        for (float value : load_octet(x, col, input.n_cols).values)
            largest = fmaxf(largest, fabsf(value));
    }
    int exponent;
    frexpf(block_reduce(largest, keep_larger()), &exponent);
    exponent = max(exponent - LARGEST_EXPONENT, SMALLEST_SCALE_EXPONENT);
    const float factor = ldexpf(1, -exponent);
    for (uint32_t col = blockIdx.y * block_cols + threadIdx.x * OCTET; col < n_padded;
         col += gridDim.y * block_cols) {
        const size_t at = input.is_interleaved ? interleaved_index(row, col)
                                               : ((size_t)row * n_padded + col) / OCTET;
        ((uint4 *)input.halves)[at] =
            to_half_octet(load_octet(x, col, input.n_cols).values, factor);
    }
    if (threadIdx.x == 0 && blockIdx.y == 0)
        input.scales[row] = ldexpf(1, exponent);
}

void gpu_to_halves(gpu_queue *queue, const float *rows, const gpu_halves *input) {
    const uint32_t n_padded = input->is_interleaved ? round_up(input->n_cols, WARP_COLS)
                                                    : gpu_halves_stride(input->n_cols);
    const uint32_t n_sharing = min_size(divide_up(n_padded, HALVING_THREADS * OCTET),
                                        divide_up(queue->n_multiprocessors, input->n_rows));
    launch(queue, to_halves, {dim3(input->n_rows, n_sharing), HALVING_THREADS}, rows, *input,
           n_padded);
}
