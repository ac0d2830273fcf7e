#include "kernels/cuda/device.cuh"

extern "C" {
#include "kernels/cuda/rows.h"
}

constexpr uint32_t THREADS = 256;
constexpr uint32_t LOADS_IN_FLIGHT = 16;

/* A thread for each element: blocks along a row, then rows. */
static launch_shape each_element(uint32_t n_rows, uint32_t width) {
    return {dim3(divide_up(width, THREADS), n_rows), THREADS};
}

DEVICE float sum_of_squares(const float *x, uint32_t length) {
    float sum = 0;
    for (uint32_t first = threadIdx.x; first < length; first += LOADS_IN_FLIGHT * blockDim.x) {
        float values[LOADS_IN_FLIGHT];
        UNROLL
        for (uint32_t i = 0; i < LOADS_IN_FLIGHT; i++)
            values[i] = first + i * blockDim.x < length ? x[first + i * blockDim.x] : 0;
        UNROLL
        for (uint32_t i = 0; i < LOADS_IN_FLIGHT; i++)
            sum = fmaf(values[i], values[i], sum);
    }
    return block_reduce(sum, add_values());
}

DEVICE float factor_at(const gpu_modulation &by, size_t at) {
    const float gate = by.gates[at];
    return by.is_silu ? gate * sigmoid(gate) : sigmoid(gate);
}

/* A block takes a run. */
static __global__ void __launch_bounds__(THREADS)
    normalise(const float *x, gpu_norm norm, gpu_modulation by, uint32_t length, float *out) {
    take_turn();
    const size_t first = (size_t)blockIdx.x * length;
    const float scale = 1 / sqrtf(sum_of_squares(x + first, length) / length + norm.epsilon);
    for (uint32_t col = blockIdx.y * blockDim.x + threadIdx.x; col < length;
         col += gridDim.y * blockDim.x)
        out[first + col] =
            x[first + col] * scale * norm.weight[col] * (by.gates ? factor_at(by, first + col) : 1);
}

/* Where there are few runs, several blocks share each, and each finds the scale for itself. */
void gpu_normalise(gpu_queue *queue, const float *x, const gpu_norm *norm, const gpu_modulation *by,
                   uint32_t n_runs, uint32_t length, float *out) {
    const uint32_t n_threads = min_size(THREADS, round_up(length, WARP));
    const uint32_t n_sharing =
        min_size(divide_up(length, THREADS), divide_up(4 * queue->n_multiprocessors, n_runs));
    launch(queue, normalise, {dim3(n_runs, n_sharing), n_threads}, x, *norm, *by, length, out);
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

static __global__ void slice(const float *x, gpu_columns columns, uint32_t width, float *out) {
    take_turn();
    const size_t at = (size_t)blockIdx.y * width + grid_thread();
    if (grid_thread() < width)
        out[at] = x[at / columns.count * columns.period + columns.first + at % columns.count];
}

void gpu_slice(gpu_queue *queue, const float *x, const gpu_columns *columns, uint32_t n_rows,
               uint32_t width, float *out) {
    launch(queue, slice, each_element(n_rows, width), x, *columns, width, out);
}

static __global__ void modulate(const float *x, gpu_modulation by, uint32_t width, float *out) {
    take_turn();
    const size_t at = (size_t)blockIdx.y * width + grid_thread();
    if (grid_thread() < width)
        out[at] = x[at] * factor_at(by, by.has_one_gate ? blockIdx.y : at);
}

void gpu_modulate(gpu_queue *queue, const float *x, const gpu_modulation *by, uint32_t n_rows,
                  uint32_t width, float *out) {
    launch(queue, modulate, each_element(n_rows, width), x, *by, width, out);
}
