/* Attention in F32, for any cache, with a block's queries and sums in shared memory. */
#include "kernels/cuda/attention.cuh"

constexpr uint32_t TEAMS = 4, THREADS = TEAMS * PAGE; /* each team has its own queries */
constexpr uint32_t FEW_QUERIES = 2, MANY_QUERIES = 8; /* of a team */
constexpr uint32_t MAX_SHARED_BYTES = 48 << 10, BLOCKS_PER_MULTIPROCESSOR = 2;

/* A block's queries, and its state in shared memory. */
struct query_tile : query_range {
    float *queries, *sums; /* [query][head_size] */
    float *weights;        /* [query][PAGE] */
    softmax *softmaxes;
    float *decays; /* what the latest page made of the earlier sums */
    uint32_t *positions;
    uint32_t window;

    __device__ query_tile(const gpu_attention &attention, uint32_t n_tiles, uint32_t capacity,
                          float *shared)
        : query_range(attention, n_tiles, 1, 0, capacity), queries(shared),
          sums(queries + capacity * attention.cache.head_size),
          weights(sums + capacity * attention.cache.head_size),
          softmaxes((softmax *)(weights + capacity * PAGE)),
          decays((float *)(softmaxes + capacity)), positions((uint32_t *)(decays + capacity)),
          window(attention.window) {}
};

static size_t tile_bytes(uint32_t capacity, uint32_t head_size) {
    return capacity * ((2 * head_size + PAGE + 2) * sizeof(float) + sizeof(softmax));
}

template <typename T> struct __align__(sizeof(T) > 1 ? 16 : 8) chunk {
    T terms[CHUNK];
};

/* sums[q] = the sum over i < n_terms of column[i] * vectors[q][i], with bytes times scale_of(i).
 * Later terms may hold anything. */
template <typename T, uint32_t n_vectors, typename Scales>
DEVICE void dot_column(const chunk<T> *column, uint32_t n_columns, uint32_t n_terms,
                       const float *vectors, uint32_t stride, float *sums, Scales scale_of) {
    constexpr uint32_t n_loads = sizeof(T) == 2 ? 8 : 4;
    for (uint32_t first = 0; first < n_terms; first += n_loads * CHUNK) {
        chunk<T> chunks[n_loads];
        UNROLL
        for (uint32_t c = 0; c < n_loads; c++)
            chunks[c] = column[min(first / CHUNK + c, (n_terms - 1) / CHUNK) * n_columns];
        UNROLL
        for (uint32_t c = 0; c < n_loads; c++) {
            const uint32_t term = first + c * CHUNK;
            if (term >= n_terms)
                break;
            float terms[CHUNK];
            UNROLL
            for (uint32_t i = 0; i < CHUNK; i++)
                terms[i] = term + i < n_terms ? (float)chunks[c].terms[i] *
                                                    (sizeof(T) == 1 ? (float)scale_of(term + i) : 1)
                                              : 0;
            UNROLL
            for (uint32_t q = 0; q < n_vectors; q++) {
                const chunk<float> vector = *(const chunk<float> *)(vectors + q * stride + term);
                UNROLL
                for (uint32_t i = 0; i < CHUNK; i++)
                    sums[q] = fmaf(terms[i], vector.terms[i], sums[q]);
            }
        }
    }
}

/* Turns a page's scores into weights, a warp to a query. */
DEVICE void update_softmaxes(const query_tile &tile, uint32_t first_position) {
    const uint32_t lane = threadIdx.x % WARP;
    for (uint32_t q = threadIdx.x / WARP; q < tile.n_queries; q += THREADS / WARP) {
        float *weights = tile.weights + q * PAGE + lane;
        const uint32_t own = tile.positions[q], seen = first_position + lane;
        const float early = is_seen(seen, own, tile.window) ? weights[0] : -INFINITY;
        const float late = is_seen(seen + WARP, own, tile.window) ? weights[WARP] : -INFINITY;
        const softmax before = tile.softmaxes[q];
        const float largest = fmaxf(before.largest, warp_reduce(fmaxf(early, late), keep_larger()));
        weights[0] = expf(early - largest);
        weights[WARP] = expf(late - largest);
        const float total = warp_reduce(weights[0] + weights[WARP], add_values());
        __syncwarp();
        if (lane == 0) {
            tile.decays[q] = expf(before.largest - largest);
            tile.softmaxes[q] = {largest, before.total * tile.decays[q] + total};
        }
    }
}

template <typename T, uint32_t team_queries>
DEVICE void attend_page(const query_tile &tile, const T *keys, uint32_t size,
                        uint32_t first_position) {
    const uint32_t lane = threadIdx.x % PAGE, first = threadIdx.x / PAGE * team_queries;
    const uint32_t n_tokens = min(PAGE, tile.run.last_position + 1 - first_position);
    if (first < tile.n_queries && lane < n_tokens) {
        float scores[team_queries] = {};
        dot_column<T, team_queries>(
            (const chunk<T> *)keys + lane, PAGE, size, tile.queries + first * size, size, scores,
            [=](uint32_t term) { return plain_layout<T>::scales(keys, size, term)[lane]; });
        UNROLL
        for (uint32_t q = 0; q < team_queries; q++)
            tile.weights[(first + q) * PAGE + lane] = scores[q];
    }
    __syncthreads();
    update_softmaxes(tile, first_position);
    __syncthreads();
    for (uint32_t dimension = lane; first < tile.n_queries && dimension < size; dimension += PAGE) {
        float sums[team_queries] = {};
        dot_column<T, team_queries>(
            (const chunk<T> *)(keys + PAGE * size) + dimension, size, n_tokens,
            tile.weights + first * PAGE, PAGE, sums, [=](uint32_t term) {
                return plain_layout<T>::scales(keys, size, size + dimension)[term];
            });
        UNROLL
        for (uint32_t q = 0; q < team_queries; q++) {
            float &sum = tile.sums[(first + q) * size + dimension];
            sum = fmaf(sum, tile.decays[first + q], sums[q]);
        }
    }
    __syncthreads();
}

DEVICE void begin_tile(const query_tile &tile, const gpu_attention &attention) {
    const uint32_t size = attention.cache.head_size;
    if (threadIdx.x < tile.n_queries) {
        tile.softmaxes[threadIdx.x] = tile.begin(attention, threadIdx.x, true);
        tile.positions[threadIdx.x] = attention.rows.rows[tile.row(threadIdx.x)].position;
    }
    await_earlier();
    for (uint32_t q = threadIdx.x / WARP; q < tile.n_queries; q += THREADS / WARP) {
        const float4 *query =
            (const float4 *)(attention.queries + tile.head_index(q, attention.n_heads) * size);
        for (uint32_t i = threadIdx.x % WARP; i < size / 4; i += WARP) {
            const float4 x = query[i];
            const float scale = attention.scale;
            ((float4 *)(tile.queries + q * size))[i] = {x.x * scale, x.y * scale, x.z * scale,
                                                        x.w * scale};
            ((float4 *)(tile.sums + q * size))[i] = {};
        }
    }
    __syncthreads();
}

DEVICE void end_tile(const query_tile &tile, const gpu_attention &attention,
                     const partials &parts) {
    const uint32_t size = attention.cache.head_size;
    const bool is_final = parts.n_splits == 1;
    for (uint32_t q = threadIdx.x / WARP; q < tile.n_queries; q += THREADS / WARP) {
        const size_t index = tile.head_index(q, attention.n_heads) * parts.n_splits + blockIdx.z;
        float *out = (is_final ? attention.out : parts.sums) + index * size;
        const float factor = is_final ? 1 / tile.softmaxes[q].total : 1;
        for (uint32_t i = threadIdx.x % WARP; i < size; i += WARP)
            out[i] = tile.sums[q * size + i] * factor;
        if (!is_final && threadIdx.x % WARP == 0)
            parts.softmaxes[index] = tile.softmaxes[q];
    }
}

template <typename T, uint32_t team_queries>
static __global__ void __launch_bounds__(THREADS, BLOCKS_PER_MULTIPROCESSOR)
    attend(gpu_attention attention, uint32_t n_tiles, partials parts) {
    SHARED_FLOATS(shared);
    let_next_start();
    const query_tile tile(attention, n_tiles, TEAMS * team_queries, shared);
    if (!tile.has_work(blockIdx.z * PAGE))
        return;
    uint32_t position = tile.first_strip(attention.window, PAGE);
    const T *keys = tile.fetch_strip<plain_layout<T>>(attention, position);
    begin_tile(tile, attention);
    for (; keys; position += parts.n_splits * PAGE) {
        const T *next =
            tile.fetch_strip<plain_layout<T>>(attention, position + parts.n_splits * PAGE);
        attend_page<T, team_queries>(tile, keys, attention.cache.head_size, position);
        keys = next;
    }
    end_tile(tile, attention, parts);
}

template <typename T, uint32_t team_queries>
static partials launch_teams(gpu_queue *queue, const gpu_attention &attention) {
    const size_t shared_bytes = tile_bytes(TEAMS * team_queries, attention.cache.head_size);
    if constexpr (team_queries > FEW_QUERIES) {
        if (most_queries(attention) <= 2 * TEAMS * FEW_QUERIES || shared_bytes > MAX_SHARED_BYTES)
            return launch_teams<T, FEW_QUERIES>(queue, attention);
    }
    const uint32_t n_tiles = divide_up(most_queries(attention), TEAMS * team_queries);
    dim3 blocks;
    const partials parts =
        plan_splits(queue, attention, n_tiles, BLOCKS_PER_MULTIPROCESSOR, &blocks);
    launch(queue, attend<T, team_queries>, {blocks, THREADS, shared_bytes}, attention, n_tiles,
           parts);
    return parts;
}

partials attend_plainly(gpu_queue *queue, const gpu_attention &attention) {
    return with_plain_layout(attention.cache, [&](auto layout) {
        return launch_teams<typename decltype(layout)::value, MANY_QUERIES>(queue, attention);
    });
}
