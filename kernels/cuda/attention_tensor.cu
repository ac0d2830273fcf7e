/* Attention on tensor cores. A warp takes 16 queries, and 32 tokens at a time, with everything in
 * registers: the cache's layout makes each 16-byte load an operand as it stands. */
#include "kernels/cuda/attention.cuh"

constexpr uint32_t MAX_WARPS = 4, WARP_QUERIES = 16, WARPS_PER_MULTIPROCESSOR = 8;
constexpr uint32_t TERMS = TENSOR_STRIP, COLUMNS = 8;

/* The dimensions of the values that one block takes. Large heads take several blocks, each of
 * which finds the scores for itself. */
template <uint32_t size> constexpr uint32_t block_values = size < 128 ? size : 128;

/* One of a lane's two queries. */
template <uint32_t size> struct lane_query {
    uint4 halves[size / TERMS];
    float2 sums[block_values<size> / COLUMNS];
    softmax so_far; /* the total is of this lane's tokens */
    uint32_t position;
};

template <uint32_t size>
DEVICE void load_query(lane_query<size> &query, const float *head, float scale) {
    UNROLL
    for (uint32_t i = 0; i < size / TERMS; i++) {
        const octet terms = ((const octet *)head)[i * QUAD + threadIdx.x % QUAD];
        query.halves[i] = to_half_octet(terms.values, scale);
    }
}

/* Turns the scores of 8 tokens from `position` on into their weights, as halves. */
template <uint32_t size>
DEVICE uint4 weigh(lane_query<size> &query, float2 *scores, uint32_t position, uint32_t window) {
    float largest = query.so_far.largest;
    UNROLL
    for (uint32_t i = 0; i < QUAD; i++) {
        scores[i].x = is_seen(position + 2 * i, query.position, window) ? scores[i].x : -INFINITY;
        scores[i].y =
            is_seen(position + 2 * i + 1, query.position, window) ? scores[i].y : -INFINITY;
        largest = fmaxf(largest, fmaxf(scores[i].x, scores[i].y));
    }
    largest = reduce_lanes<QUAD>(largest, keep_larger());
    const float decay = __expf(query.so_far.largest - largest);
    query.so_far = {largest, query.so_far.total * decay};
    UNROLL
    for (float2 &sum : query.sums)
        sum = {sum.x * decay, sum.y * decay};
    uint32_t pairs[QUAD];
    UNROLL
    for (uint32_t i = 0; i < QUAD; i++) {
        const float even = __expf(scores[i].x - largest), odd = __expf(scores[i].y - largest);
        query.so_far.total += even + odd;
        pairs[i] = to_half_pair(even, odd);
    }
    return {pairs[0], pairs[1], pairs[2], pairs[3]};
}

/* Eight signed bytes, each times its scale. All else is in pairs of halves. */
DEVICE uint4 bytes_to_halves(uint2 bytes, uint4 scales) {
    constexpr uint32_t top = 0x64; /* under this byte, a half is 1024 plus its low byte */
    constexpr uint32_t lift = 128, centre = (top << 8 | lift) * 0x00010001;
    const auto pair = [=](uint32_t word, uint32_t choices, uint32_t scale) {
        return scale_halves(__byte_perm(word ^ lift * EACH_BYTE, top, choices), centre, scale, 0);
    };
    return {pair(bytes.x, 0x4140, scales.x), pair(bytes.x, 0x4342, scales.y),
            pair(bytes.y, 0x4140, scales.z), pair(bytes.y, 0x4342, scales.w)};
}

/* A lane's part of a strip's operand number `index`: size / 8 of keys, and as many of values. */
template <uint32_t size> DEVICE uint4 load_operand(const __half *strip, uint32_t index) {
    return ((const uint4 *)strip)[index * WARP + threadIdx.x % WARP];
}

template <uint32_t size> DEVICE uint4 load_operand(const int8_t *strip, uint32_t index) {
    const uint32_t lane = threadIdx.x % WARP;
    const uint2 bytes = ((const uint2 *)strip)[index * WARP + lane];
    const __half *scales = tensor_layout<int8_t>::scales(strip, size, index * COLUMNS);
    if (index >= size / COLUMNS)
        return bytes_to_halves(bytes, ((const uint4 *)scales)[lane % QUAD]);
    const uint32_t pair =
        ((const uint16_t *)scales)[index % QUAD * COLUMNS + lane / QUAD] * 0x10001U;
    return bytes_to_halves(bytes, {pair, pair, pair, pair});
}

/* Keeps those of two neighbouring halves that were stored; the others may hold anything. */
DEVICE uint32_t stored_mask(uint32_t position, uint32_t last) {
    return position < last ? 0xFFFFFFFF : position == last ? 0xFFFF : 0;
}

template <uint32_t size, typename T>
DEVICE void attend_tokens(lane_query<size> *queries, const T *strip, uint32_t position,
                          uint32_t last_position, uint32_t window, uint32_t first_value) {
    float2 scores[2][QUAD] = {};
    UNROLL
    for (uint32_t i = 0; i < size / TERMS; i++) {
        UNROLL
        for (uint32_t j = 0; j < QUAD; j++)
            multiply_halves(queries[0].halves[i], queries[1].halves[i],
                            load_operand<size>(strip, i * QUAD + j), scores[0][j], scores[1][j]);
    }
    position += threadIdx.x % QUAD * CHUNK;
    const uint4 upper = weigh(queries[0], scores[0], position, window);
    const uint4 lower = weigh(queries[1], scores[1], position, window);
    UNROLL
    for (uint32_t j = 0; j < block_values<size> / COLUMNS; j++) {
        const uint4 terms = load_operand<size>(strip, (size + first_value) / COLUMNS + j);
        multiply_halves(upper, lower,
                        {terms.x & stored_mask(position, last_position),
                         terms.y & stored_mask(position + 2, last_position),
                         terms.z & stored_mask(position + 4, last_position),
                         terms.w & stored_mask(position + 6, last_position)},
                        queries[0].sums[j], queries[1].sums[j]);
    }
}

template <uint32_t size>
DEVICE void store_query(const lane_query<size> &query, size_t head, uint32_t first_value,
                        float *out, const partials &parts) {
    const bool is_final = parts.n_splits == 1;
    const size_t index = head * parts.n_splits + blockIdx.z;
    float2 *sums =
        (float2 *)((is_final ? out : parts.sums) + index * size + first_value) + threadIdx.x % QUAD;
    const float factor = is_final ? 1 / query.so_far.total : 1;
    UNROLL
    for (uint32_t j = 0; j < block_values<size> / COLUMNS; j++)
        sums[j * QUAD] = {query.sums[j].x * factor, query.sums[j].y * factor};
    if (!is_final && threadIdx.x % QUAD == 0 && first_value == 0)
        parts.softmaxes[index] = query.so_far;
}

template <uint32_t size, typename Layout>
static __global__ void __launch_bounds__(MAX_WARPS *WARP, WARPS_PER_MULTIPROCESSOR / MAX_WARPS)
    attend_in_registers(gpu_attention attention, uint32_t n_tiles, partials parts) {
    let_next_start();
    const query_range range(attention, n_tiles, blockDim.x / WARP, threadIdx.x / WARP,
                            WARP_QUERIES);
    if (!range.has_work(blockIdx.z * TERMS))
        return;
    uint32_t position = range.first_strip(attention.window, TERMS);
    const auto *strip = range.fetch_strip<Layout>(attention, position);
    const uint32_t first_value =
        size > block_values<size>
            ? blockIdx.x / n_tiles / attention.cache.n_kv_heads * block_values<size>
            : 0;
    lane_query<size> queries[2] = {};
    uint32_t heads[2];
    UNROLL
    for (uint32_t i = 0; i < 2; i++) {
        const uint32_t query = min(threadIdx.x % WARP / QUAD + i * COLUMNS, range.n_queries - 1);
        heads[i] = range.head_index(query, attention.n_heads);
        queries[i].position = attention.rows.rows[range.row(query)].position;
        queries[i].so_far = range.begin(attention, query, threadIdx.x % QUAD == 0);
    }
    await_earlier();
    UNROLL
    for (uint32_t i = 0; i < 2; i++)
        load_query(queries[i], attention.queries + (size_t)heads[i] * size, attention.scale);

    NO_UNROLL
    for (; strip; position += parts.n_splits * TERMS) {
        const auto *next = range.fetch_strip<Layout>(attention, position + parts.n_splits * TERMS);
        attend_tokens(queries, strip, position, range.run.last_position, attention.window,
                      first_value);
        strip = next;
    }
    UNROLL
    for (uint32_t i = 0; i < 2; i++) {
        queries[i].so_far.total = reduce_lanes<QUAD>(queries[i].so_far.total, add_values());
        if (threadIdx.x % WARP / QUAD + i * COLUMNS < range.n_queries)
            store_query(queries[i], heads[i], first_value, attention.out, parts);
    }
}

partials attend_on_tensor_cores(gpu_queue *queue, const gpu_attention &attention) {
    const uint32_t n_parts = divide_up(most_queries(attention), WARP_QUERIES);
    const uint32_t n_warps = min_size(n_parts, MAX_WARPS), n_tiles = divide_up(n_parts, n_warps);
    dim3 blocks;
    const partials parts =
        plan_splits(queue, attention, n_tiles, WARPS_PER_MULTIPROCESSOR / n_warps, &blocks);
    const auto kernel = with_tensor_layout(attention.cache, [&](auto layout) {
        return attention.cache.head_size == 64    ? attend_in_registers<64, decltype(layout)>
               : attention.cache.head_size == 128 ? attend_in_registers<128, decltype(layout)>
                                                  : attend_in_registers<256, decltype(layout)>;
    });
    blocks.x *= divide_up(attention.cache.head_size, block_values<256>);
    launch(queue, kernel, {blocks, n_warps * WARP}, attention, n_tiles, parts);
    return parts;
}
