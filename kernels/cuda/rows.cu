#include "kernels/cuda/input.cuh"

extern "C" {
#include "kernels/cuda/rows.h"
}

constexpr uint32_t THREADS = GPU_UNIT_COLS;
constexpr uint32_t LOADS_IN_FLIGHT = 16;

/* A thread for each element: blocks along a row, then rows. */
static launch_shape each_element(uint32_t n_rows, uint32_t width) {
    return {dim3(divide_up(width, THREADS), n_rows), THREADS};
}

DEVICE float sum_of_squares(const float *x, uint32_t length) {
    float sum = 0;
    for (uint32_t first = threadIdx.x; first < length; first += LOADS_IN_FLIGHT * THREADS) {
        float values[LOADS_IN_FLIGHT];
        UNROLL
        for (uint32_t i = 0; i < LOADS_IN_FLIGHT; i++)
            values[i] = first + i * THREADS < length ? x[first + i * THREADS] : 0;
        UNROLL
        for (uint32_t i = 0; i < LOADS_IN_FLIGHT; i++)
            sum = fmaf(values[i], values[i], sum);
    }
    return block_reduce(sum, add_values());
}

/* The blocks along y share a run, and each finds its scale for itself. */
static __global__ void __launch_bounds__(THREADS)
    normalise(gpu_norm_args norm, gpu_input prepared) {
    let_next_start();
    const float *x = norm.x + (size_t)blockIdx.x * norm.length;
    float *out = norm.out + (size_t)blockIdx.x * norm.length;
    uint32_t col = blockIdx.y * THREADS + threadIdx.x;
    float weight = col < norm.length ? norm.weight[col] : 0;
    await_earlier();
    const float scale = 1 / sqrtf(sum_of_squares(x, norm.length) / norm.length + norm.epsilon);
    while (col < padded_cols(norm.length)) {
        float value = 0;
        if (col < norm.length)
            out[col] = value = x[col] * scale * weight;
        store_input(prepared, blockIdx.x, col, value);
        col += gridDim.y * THREADS;
        weight = col < norm.length ? norm.weight[col] : 0;
    }
}

void gpu_norm(gpu_queue *queue, const gpu_norm_args *norm, const gpu_input *prepared) {
    const uint32_t n_sharing = min_size(divide_up(norm->length, THREADS),
                                        divide_up(4 * queue->n_multiprocessors, norm->n_runs));
    launch(queue, normalise, {dim3(norm->n_runs, n_sharing), THREADS}, *norm, *prepared);
}

static __global__ void add(const float *a, const float *b, uint32_t width, float *out) {
    take_turn();
    const size_t at = (size_t)blockIdx.y * width + grid_thread();
    if (grid_thread() < width)
        out[at] = a[at] + b[at];
}

void gpu_add(gpu_queue *queue, const float *a, const float *b, uint32_t n_rows, uint32_t width,
             float *out) {
    launch(queue, add, each_element(n_rows, width), a, b, width, out);
}

static __global__ void soften(const float *x, float cap, uint32_t width, float *out) {
    take_turn();
    const size_t at = (size_t)blockIdx.y * width + grid_thread();
    if (grid_thread() < width)
        out[at] = cap * tanhf(x[at] / cap);
}

void gpu_cap(gpu_queue *queue, const float *x, float cap, uint32_t n_rows, uint32_t width,
             float *out) {
    launch(queue, soften, each_element(n_rows, width), x, cap, width, out);
}

static __global__ void pick(const float *x, const uint32_t *picks, uint32_t width, float *out) {
    take_turn();
    const uint32_t col = grid_thread();
    if (col < width)
        out[(size_t)blockIdx.y * width + col] = x[(size_t)picks[blockIdx.y] * width + col];
}

void gpu_pick(gpu_queue *queue, const float *x, const uint32_t *picks, uint32_t n_picks,
              uint32_t width, float *out) {
    launch(queue, pick, each_element(n_picks, width), x, picks, width, out);
}

static __global__ void pad(const float *x, uint32_t width, uint32_t first_col, uint32_t out_width,
                           float *out) {
    take_turn();
    const uint32_t col = grid_thread(), from = col - first_col; /* it wraps before the first */
    if (col < out_width)
        out[(size_t)blockIdx.y * out_width + col] =
            from < width ? x[(size_t)blockIdx.y * width + from] : 0;
}

void gpu_pad(gpu_queue *queue, const float *x, uint32_t n_rows, uint32_t width, uint32_t first_col,
             uint32_t out_width, float *out) {
    launch(queue, pad, each_element(n_rows, out_width), x, width, first_col, out_width, out);
}
