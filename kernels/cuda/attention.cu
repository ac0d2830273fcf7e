/* Chooses attention's kernel and its splits, and merges them. */
#include "kernels/cuda/attention.cuh"

constexpr uint32_t MAX_SPLITS = 64, MERGE_WARPS = 8, MERGE_LOADS = 8;
constexpr uint32_t FEW_ROWS_BLOCKS = 4; /* on each multiprocessor, for each run */

/* One column's share of a softmax. */
struct share {
    softmax of_scores;
    float sum;
};

DEVICE share combine(share a, share b) {
    const float largest = fmaxf(a.of_scores.largest, b.of_scores.largest);
    const float of_a = __expf(a.of_scores.largest - largest),
                of_b = __expf(b.of_scores.largest - largest);
    return {{largest, a.of_scores.total * of_a + b.of_scores.total * of_b},
            a.sum * of_a + b.sum * of_b};
}

/* A block takes 32 columns of a row, and its warps divide the splits. */
static __global__ void __launch_bounds__(MERGE_WARPS *WARP)
    merge(gpu_attention attention, partials parts) {
    __shared__ share of_warp[MERGE_WARPS][WARP];
    let_next_start();
    const uint32_t size = attention.cache.head_size, width = attention.n_heads * size;
    const uint32_t warp = threadIdx.x / WARP, lane = threadIdx.x % WARP,
                   n_warps = blockDim.x / WARP;
    const uint32_t row = blockIdx.y, col = blockIdx.x * WARP + lane;
    const uint32_t n_used =
        col < width
            ? min(parts.n_splits, attention.rows.rows[row].position / parts.strip_tokens + 1)
            : 0;
    const size_t index = ((size_t)row * attention.n_heads + col / size) * parts.n_splits;
    await_earlier();
    const share nothing = {{NO_SCORE, 0}, 0};
    share all = nothing;
    for (uint32_t first = warp; first < n_used; first += MERGE_LOADS * n_warps) {
        share shares[MERGE_LOADS];
        UNROLL
        for (uint32_t i = 0, split = first; i < MERGE_LOADS; i++, split += n_warps)
            shares[i] = split < n_used ? share{parts.softmaxes[index + split],
                                               parts.sums[(index + split) * size + col % size]}
                                       : nothing;
        UNROLL
        for (uint32_t i = 0; i < MERGE_LOADS; i++)
            all = combine(all, shares[i]);
    }
    of_warp[warp][lane] = all;
    __syncthreads();
    if (warp > 0)
        return;
    for (uint32_t i = 1; i < min(n_warps, n_used); i++)
        all = combine(all, of_warp[i][lane]);
    if (col < width)
        attention.out[(size_t)row * width + col] = all.sum / all.of_scores.total;
}

/* A step of few rows is split as one of a single row is, so that each row keeps its bits. */
partials plan_splits(const gpu_queue *queue, const gpu_attention &attention, uint32_t n_tiles,
                     uint32_t n_wanted, dim3 *blocks) {
    const uint32_t n_kv_heads = attention.cache.n_kv_heads;
    *blocks = dim3(n_tiles * n_kv_heads, attention.n_runs);
    const size_t n_heads = max_size(attention.rows.n_rows, GPU_BATCH_ROWS) * attention.n_heads;
    const size_t split_bytes =
        n_heads * (attention.cache.head_size * sizeof(float) + sizeof(softmax));
    const size_t n_filling = attention.rows.n_rows > GPU_BATCH_ROWS
                                 ? n_wanted * queue->n_multiprocessors / blocks->x / blocks->y
                                 : FEW_ROWS_BLOCKS * queue->n_multiprocessors / n_kv_heads;
    blocks->z =
        max_size(1, min_size(min_size(n_filling, MAX_SPLITS), queue->scratch_bytes / split_bytes));
    softmax *softmaxes = (softmax *)queue->scratch;
    return {softmaxes, (float *)(softmaxes + n_heads * blocks->z), blocks->z,
            attention.cache.is_for_tensor_cores ? TENSOR_STRIP : PAGE};
}

void gpu_attend(gpu_queue *queue, const gpu_attention *attention) {
    const uint32_t size = attention->cache.head_size;
    const partials parts = attention->cache.is_for_tensor_cores
                               ? attend_on_tensor_cores(queue, *attention)
                               : attend_plainly(queue, *attention);
    if (parts.n_splits == 1)
        return;
    const dim3 groups(divide_up(attention->n_heads * size, WARP), attention->rows.n_rows);
    const uint32_t n_warps = min_size(MERGE_WARPS, divide_up(parts.n_splits, MERGE_LOADS));
    launch(queue, merge, {groups, n_warps * WARP}, *attention, parts);
}
