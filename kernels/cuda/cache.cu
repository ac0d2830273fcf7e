#include "kernels/cuda/cache.cuh"

constexpr uint32_t THREADS = 256;

/* A rotated element is own * x[col] + other * x[partner]. */
struct turn {
    uint32_t col, partner;
    float own, other;

    __device__ float of(const float *x) const {
        return partner == col ? x[col] : __fmul_rn(own, x[col]) + __fmul_rn(other, x[partner]);
    }
};

DEVICE turn find_turn(const gpu_rope &rope, const gpu_row &row, uint32_t col) {
    const uint32_t dimension = rope.n_pairs ? col % rope.head_size : 0;
    if (dimension >= 2 * rope.n_pairs)
        return {col, col, 1, 0};
    const uint32_t distance = rope.pairs_are_adjacent ? 1 : rope.n_pairs;
    const uint32_t pair = rope.pairs_are_adjacent ? dimension / 2 : dimension % rope.n_pairs;
    float sine, cosine;
    const float *frequencies = row.is_long ? rope.long_frequencies : rope.frequencies;
    sincosf(__fmul_rn((float)row.position, frequencies[pair]), &sine, &cosine);
    if (dimension / distance % 2)
        return {col, col - distance, cosine * rope.magnitude, sine * rope.magnitude};
    return {col, col + distance, cosine * rope.magnitude, -sine * rope.magnitude};
}

DEVICE void rotate_element(const gpu_rotation &rotation, const gpu_row &row, uint32_t col) {
    const turn turn = find_turn(rotation.rope, row, col);
    const size_t start = (size_t)blockIdx.y * rotation.width;
    await_earlier();
    if (col < rotation.width)
        rotation.out[start + col] = turn.of(rotation.x + start);
}

static __global__ void rotate(gpu_rows rows, gpu_rotation rotation) {
    let_next_start();
    rotate_element(rotation, rows.rows[blockIdx.y], grid_thread());
}

void gpu_rotate(gpu_queue *queue, const gpu_rows *rows, const gpu_rotation *rotation) {
    const dim3 blocks(divide_up(rotation->width, THREADS), rows->n_rows);
    launch(queue, rotate, {blocks, THREADS}, *rows, *rotation);
}

template <typename T> DEVICE void put(float value, T *place, __half *) {
    *place = T(value);
}

DEVICE void put(float value, int8_t *place, __half *scale) {
    const rounded own = round_in_warp(value);
    *place = (int8_t)own.quant;
    if (threadIdx.x % WARP == 0)
        *scale = __half(own.scale);
}

/* A row's first threads take a key and a value each, and the rest a query. */
template <typename Layout> static __global__ void store_row(gpu_rows rows, gpu_store_args store) {
    let_next_start();
    const gpu_row row = rows.rows[blockIdx.y];
    const uint32_t head_size = store.cache.head_size, width = store.cache.n_kv_heads * head_size;
    const uint32_t col = grid_thread();
    if (col >= width)
        return rotate_element(store.queries, row, col - width);
    const uint32_t page = page_at(rows, row.sequence, row.table, row.position);
    const uint32_t token = row.position % Layout::strip;
    const uint32_t head = col / head_size, dimension = col % head_size;
    const turn turn = find_turn(store.key_rope, row, col);
    await_earlier();
    const float key = turn.of(store.keys + (size_t)blockIdx.y * width);
    const float value = store.values[(size_t)blockIdx.y * width + col];
    auto *keys = Layout::keys(store.cache, page, head, row.position);
    const uint32_t column = Layout::key_column(token);
    put(key, keys + Layout::index(dimension, column, Layout::strip),
        Layout::scales(keys, head_size, dimension) + column);
    put(value, keys + Layout::strip * head_size + Layout::index(token, dimension, head_size),
        Layout::scales(keys, head_size, head_size + dimension) + token);
}

void gpu_store(gpu_queue *queue, const gpu_rows *rows, const gpu_store_args *store) {
    const uint32_t width = store->cache.n_kv_heads * store->cache.head_size + store->queries.width;
    const auto kernel_of = [](auto layout) { return store_row<decltype(layout)>; };
    launch(queue,
           store->cache.is_for_tensor_cores ? with_tensor_layout(store->cache, kernel_of)
                                            : with_plain_layout(store->cache, kernel_of),
           {dim3(divide_up(width, THREADS), rows->n_rows), THREADS}, *rows, *store);
}
