/* Blocks first find the k best of each slice of a row, and then one block the k best of those. */
#include "kernels/cuda/device.cuh"

extern "C" {
#include "kernels/cuda/logits.h"
}

constexpr uint32_t THREADS = GPU_MAX_TOP_K, MAX_SLICES = WARP, SLICE_LOGITS = 4096;
constexpr uint32_t DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS;

/* A logit's bits, made to sort as numbers do, above its inverted index. All differ; 0 is none. */
using rank_key = unsigned long long;

struct row_scratch {
    float largest[MAX_SLICES], totals[MAX_SLICES];
    rank_key candidates[MAX_SLICES * GPU_MAX_TOP_K]; /* k for each slice */
};

DEVICE float without_nan(float logit) {
    return isnan(logit) ? -INFINITY : logit;
}

DEVICE rank_key make_key(float logit, uint32_t index) {
    const uint32_t bits = logit == 0 ? 0 : __float_as_uint(without_nan(logit)); /* -0 ties with 0 */
    return (rank_key)(bits >> 31 ? ~bits : bits | 1U << 31) << 32 | ~index;
}

/* exp(logit - largest), also where both are infinite. */
DEVICE float relative_weight(float logit, float largest) {
    return logit == largest ? 1 : expf(logit - largest);
}

/* The digit that holds the `wanted`-th largest key, and how many keys have a higher one. */
struct digit_choice {
    uint32_t digit, n_above, n_within;
};

/* For one warp, whose lanes take the digits from the top down. */
DEVICE void choose_digit(const uint32_t *counts, uint32_t wanted, digit_choice *choice) {
    constexpr uint32_t lane_digits = DIGITS / WARP;
    const uint32_t top = DIGITS - 1 - threadIdx.x * lane_digits;
    uint32_t own = 0;
    for (uint32_t i = 0; i < lane_digits; i++)
        own += counts[top - i];
    uint32_t n_above = own;
    for (uint32_t distance = 1; distance < WARP; distance *= 2) {
        const uint32_t earlier = __shfl_up_sync(ALL_LANES, n_above, distance);
        n_above += threadIdx.x >= distance ? earlier : 0;
    }
    n_above -= own;
    for (uint32_t i = 0; i < lane_digits; n_above += counts[top - i++])
        if (n_above < wanted && wanted <= n_above + counts[top - i])
            *choice = {top - i, n_above, counts[top - i]};
}

/* A bound that exactly k of the n keys reach, found a digit at a time. 0 < k <= n. */
template <typename Keys> DEVICE rank_key find_bound(Keys key_at, uint32_t n, uint32_t k) {
    __shared__ uint32_t counts[DIGITS];
    __shared__ digit_choice choice;
    rank_key bound = 0;
    for (uint32_t shift = 64 - DIGIT_BITS;; shift -= DIGIT_BITS) {
        if (threadIdx.x < DIGITS)
            counts[threadIdx.x] = 0;
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < n; i += THREADS) {
            const rank_key digit = (key_at(i) ^ bound) >> shift;
            if (digit < DIGITS)
                atomicAdd(&counts[digit], 1);
        }
        __syncthreads();
        if (threadIdx.x < WARP)
            choose_digit(counts, k, &choice);
        __syncthreads();
        bound |= (rank_key)choice.digit << shift;
        k -= choice.n_above;
        if (k == choice.n_within || shift == 0)
            return bound;
    }
}

/* Writes the k largest keys in any order, and zeros if there are fewer. */
template <typename Keys>
DEVICE void keep_best(Keys key_at, uint32_t n, uint32_t k, rank_key *best) {
    __shared__ uint32_t n_kept;
    if (threadIdx.x == 0)
        n_kept = 0;
    const rank_key bound = find_bound(key_at, n, min(k, n));
    for (uint32_t i = threadIdx.x; i < n; i += THREADS)
        if (key_at(i) >= bound)
            best[atomicAdd(&n_kept, 1)] = key_at(i);
    if (threadIdx.x >= n && threadIdx.x < k)
        best[threadIdx.x] = 0;
    __syncthreads();
}

static __global__ void __launch_bounds__(THREADS)
    select_in_slice(gpu_selection selection, uint32_t first_row, row_scratch *scratch) {
    take_turn();
    const uint32_t row = first_row + blockIdx.y, slice = blockIdx.x;
    const uint32_t first = selection.n_logits * slice / gridDim.x;
    const uint32_t n = selection.n_logits * (slice + 1) / gridDim.x - first;
    const float *logits = selection.logits + (size_t)row * selection.n_logits + first;
    const gpu_request request = selection.requests[row];
    if (!request.k) {
        for (uint32_t i = threadIdx.x; i < n; i += THREADS)
            selection.values[request.first_value + first + i] = logits[i];
        return;
    }
    float largest = -INFINITY, total = 0;
    for (uint32_t i = threadIdx.x; i < n; i += THREADS)
        largest = fmaxf(largest, logits[i]);
    largest = block_reduce(largest, keep_larger());
    for (uint32_t i = threadIdx.x; i < n; i += THREADS)
        total += relative_weight(logits[i], largest);
    total = block_reduce(total, add_values());
    row_scratch &found = scratch[blockIdx.y];
    if (threadIdx.x == 0) {
        found.largest[slice] = largest;
        found.totals[slice] = total;
    }
    keep_best([&](uint32_t i) { return make_key(logits[i], first + i); }, n, request.k,
              found.candidates + slice * request.k);
}

/* For one warp. */
DEVICE float merge_log_sums(const row_scratch &found, uint32_t n_slices) {
    const bool has_slice = threadIdx.x < n_slices;
    const float own = has_slice ? found.largest[threadIdx.x] : -INFINITY;
    const float largest = warp_reduce(own, keep_larger());
    const float total = has_slice ? found.totals[threadIdx.x] * relative_weight(own, largest) : 0;
    return largest + logf(warp_reduce(total, add_values()));
}

static __global__ void __launch_bounds__(THREADS)
    select_in_row(gpu_selection selection, uint32_t first_row, const row_scratch *scratch,
                  uint32_t n_slices) {
    __shared__ rank_key best[GPU_MAX_TOP_K];
    take_turn();
    const gpu_request request = selection.requests[first_row + blockIdx.x];
    if (!request.k)
        return;
    const row_scratch &found = scratch[blockIdx.x];
    const float *logits = selection.logits + (size_t)(first_row + blockIdx.x) * selection.n_logits;
    float *values = selection.values + request.first_value;
    if (threadIdx.x < WARP) {
        const float log_sum = merge_log_sums(found, n_slices);
        if (threadIdx.x == 0)
            values[0] = log_sum;
    }
    keep_best([&](uint32_t i) { return found.candidates[i]; }, n_slices * request.k, request.k,
              best);
    if (threadIdx.x < request.k) {
        const rank_key key = best[threadIdx.x];
        uint32_t rank = 0;
        for (uint32_t i = 0; i < request.k; i++)
            rank += best[i] > key;
        const uint32_t index = ~(uint32_t)key;
        values[1 + rank] = without_nan(logits[index]);
        selection.ids[request.first_id + rank] = (int32_t)(selection.first_token + index);
    }
    for (uint32_t i = threadIdx.x; i < request.n_named; i += THREADS)
        values[1 + request.k + i] =
            logits[selection.named_ids[request.first_named + i] - selection.first_token];
}

void gpu_select(gpu_queue *queue, const gpu_selection *selection) {
    const uint32_t n_slices = min_size(MAX_SLICES, divide_up(selection->n_logits, SLICE_LOGITS));
    row_scratch *scratch = (row_scratch *)queue->scratch;
    for (uint32_t done = 0, count; done < selection->n_rows; done += count) {
        count = min_size(selection->n_rows - done, queue->scratch_bytes / sizeof *scratch);
        launch(queue, select_in_slice, {dim3(n_slices, count), THREADS}, *selection, done, scratch);
        launch(queue, select_in_row, {count, THREADS}, *selection, done,
               (const row_scratch *)scratch, n_slices);
    }
}
