#include "kernels/cuda/cache.cuh"

extern "C" {
#include "kernels/cuda/transfer.h"
}

/* The latter is how many positions, dimensions or columns the CPU's layouts interleave. */
constexpr uint32_t THREADS = 256, INTERLEAVED = 16;

template <typename T> DEVICE void move_item(T *own, T *staged, bool is_import) {
    *(is_import ? own : staged) = *(is_import ? staged : own);
}

/* A thread takes one dimension of one token's key and value. */
template <typename Layout>
static __global__ void move_heads(gpu_cache cache, gpu_transfer transfer, char *scratch) {
    using T = typename Layout::value;
    take_turn();
    const uint32_t size = cache.head_size, slot = grid_thread() / size;
    const uint32_t dimension = grid_thread() % size, token = slot % Layout::strip;
    if (slot >= PAGE)
        return;
    const size_t side_bytes = Layout::strip_bytes(size) / 2 * (PAGE / Layout::strip);
    T *keys = Layout::keys(cache, transfer.block, transfer.first + blockIdx.y, slot);
    T *staged_keys = (T *)(scratch + 2 * blockIdx.y * side_bytes);
    T *staged_values = (T *)(scratch + (2 * blockIdx.y + 1) * side_bytes);
    const uint32_t column = Layout::key_column(token);
    const uint32_t key_lane = slot % INTERLEAVED, value_lane = dimension % INTERLEAVED;
    move_item(keys + Layout::index(dimension, column, Layout::strip),
              staged_keys + (slot - key_lane) * size + dimension * INTERLEAVED + key_lane,
              transfer.is_import);
    move_item(keys + Layout::strip * size + Layout::index(token, dimension, size),
              staged_values + (dimension - value_lane) * PAGE + slot * INTERLEAVED + value_lane,
              transfer.is_import);
    if (!Layout::is_quantised || dimension % SCALE_DIMENSIONS)
        return;
    const uint32_t scale = dimension / SCALE_DIMENSIONS * PAGE + slot;
    move_item(Layout::scales(keys, size, dimension) + column,
              (__half *)(staged_keys + PAGE * size) + scale, transfer.is_import);
    move_item(Layout::scales(keys, size, size + dimension) + token,
              (__half *)(staged_values + PAGE * size) + scale, transfer.is_import);
}

void gpu_transfer_heads(gpu_queue *queue, const gpu_cache *cache, const gpu_transfer *transfer) {
    const auto kernel_of = [](auto layout) { return move_heads<decltype(layout)>; };
    launch(queue,
           cache->is_for_tensor_cores ? with_tensor_layout(*cache, kernel_of)
                                      : with_plain_layout(*cache, kernel_of),
           {dim3(divide_up(cache->head_size * PAGE, THREADS), transfer->count), THREADS}, *cache,
           *transfer, (char *)queue->scratch);
}

static __global__ void move_strips(gpu_slots slots, gpu_transfer transfer, float *scratch) {
    take_turn();
    const uint32_t at = grid_thread(), strip = at / INTERLEAVED / slots.n_rows;
    if (strip >= transfer.count)
        return;
    const size_t row = at / INTERLEAVED % slots.n_rows;
    const size_t col = (transfer.first + strip) * INTERLEAVED + at % INTERLEAVED;
    float *slot = slots.data + (size_t)transfer.block * slots.n_rows * slots.n_cols;
    move_item(slot + row * slots.row_stride + col * slots.col_stride, scratch + at,
              transfer.is_import);
}

void gpu_transfer_strips(gpu_queue *queue, const gpu_slots *slots, const gpu_transfer *transfer) {
    const uint32_t n_floats = transfer->count * slots->n_rows * INTERLEAVED;
    launch(queue, move_strips, {dim3(divide_up(n_floats, THREADS)), THREADS}, *slots, *transfer,
           (float *)queue->scratch);
}
