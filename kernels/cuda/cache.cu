#include "kernels/cuda/cache.cuh"

constexpr uint32_t THREADS = 256;

/* A rotated element is own * x[col] + other * x[partner]. */
struct turn {
    uint32_t col, partner;
    float own, other;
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

/* Awaits the earlier kernels. With a norm, a warp's columns are of one head. */
DEVICE float rotated(const gpu_rotation &rotation, const gpu_row &row, uint32_t col) {
    const turn turn = find_turn(rotation.rope, row, col);
    const float *x = rotation.x + (size_t)blockIdx.y * rotation.width,
                *weight = rotation.norm.weight;
    const uint32_t size = rotation.rope.head_size;
    const float2 weights =
        weight ? float2{weight[col % size], weight[turn.partner % size]} : float2{1, 1};
    await_earlier();
    const float own = x[col], other = x[turn.partner];
    float scale = 1;
    if (weight) {
        float squares = 0;
        for (uint32_t i = col / size * size + col % WARP; i < (col / size + 1) * size; i += WARP)
            squares = fmaf(x[i], x[i], squares);
        scale = 1 / sqrtf(warp_reduce(squares, add_values()) / size + rotation.norm.epsilon);
    }
    const float normed = own * scale * weights.x;
    return turn.partner == col
               ? normed
               : __fmul_rn(turn.own, normed) + __fmul_rn(turn.other, other * scale * weights.y);
}

DEVICE void rotate_element(const gpu_rotation &rotation, const gpu_row &row, uint32_t col) {
    if (col < rotation.width)
        rotation.out[(size_t)blockIdx.y * rotation.width + col] = rotated(rotation, row, col);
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

/* A warp's 32 values become 8 bits with one scale. Magnitudes sort as their bits do, with NaN on
 * top, so that it reaches the scale. */
DEVICE void put(float value, int8_t *place, __half *scale) {
    const float largest = __int_as_float(warp_reduce(__float_as_int(fabsf(value)), keep_larger()));
    *place = (int8_t)(largest > 1e-34F ? __float2int_rn(value * (127 / largest)) : 0);
    if (threadIdx.x % WARP == 0)
        *scale = __half(largest / 127);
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
    const float key = rotated(store.keys, row, col);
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
