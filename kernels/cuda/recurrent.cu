#include "kernels/cuda/device.cuh"

extern "C" {
#include "kernels/cuda/recurrent.h"
#include "kernels/delta.h"
}

constexpr uint32_t CONVOLVING_THREADS = 256;

/* A thread takes one column of one row. */
static __global__ void convolve(gpu_chains chains, const __grid_constant__ gpu_convolutions all) {
    let_next_start();
    const gpu_convolution &c = all.items[blockIdx.z];
    const uint32_t row = blockIdx.y, col = min(grid_thread(), c.width - 1), n_kept = c.n_taps - 1;
    const gpu_link link = chains.links[row];
    const gpu_chain chain = chains.chains[link.chain];
    const auto slot = [&](size_t index) { return c.slots + index * n_kept * c.width + col; };
    float inputs[MAX_TAPS], factors[MAX_TAPS];
    UNROLL
    for (uint32_t tap = 0; tap < MAX_TAPS; tap++) {
        const uint32_t age = row - chain.first_row + tap; /* from the slot's oldest input on */
        factors[tap] = tap < c.n_taps ? c.factors[tap * c.width + col] : 0;
        inputs[tap] =
            age < n_kept && chain.from != GPU_NO_SLOT ? slot(chain.from)[age * c.width] : 0;
    }
    await_earlier();
    float sum = 0;
    UNROLL
    for (uint32_t tap = 0; tap < MAX_TAPS; tap++) {
        if (tap < c.n_taps && row + tap >= chain.first_row + n_kept)
            inputs[tap] = c.x[(size_t)(row + tap - n_kept) * c.width + col];
        sum = fmaf(inputs[tap], factors[tap], sum);
    }
    if (grid_thread() >= c.width)
        return;
    c.out[(size_t)row * c.width + col] = sum * sigmoid(sum);
    UNROLL
    for (uint32_t tap = 1; tap < MAX_TAPS; tap++)
        if (tap < c.n_taps && link.to != GPU_NO_SLOT)
            slot(link.to)[(tap - 1) * c.width] = inputs[tap];
}

void gpu_convolve(gpu_queue *queue, const gpu_chains *chains, const gpu_convolutions *all) {
    size_t width = 0;
    for (uint32_t i = 0; i < all->count; i++)
        width = max_size(width, all->items[i].width);
    launch(queue, convolve,
           {dim3(divide_up(width, CONVOLVING_THREADS), chains->n_rows, all->count),
            CONVOLVING_THREADS},
           *chains, *all);
}

/* A team of lanes keeps one column of a head's matrix in registers, for all rows of a chain. */
constexpr uint32_t TEAM = 8, DELTA_THREADS = DELTA_STRIP * TEAM, CHUNK_FLOATS = 4096;
constexpr float LENGTH_EPSILON = 1e-6F;

/* Some rows of a chain, ready for the rule. */
template <uint32_t size> struct delta_chunk {
    static constexpr uint32_t n_rows = CHUNK_FLOATS / size;
    __align__(16) float queries[n_rows][size], keys[n_rows][size];
    float values[n_rows][DELTA_STRIP];
    struct __align__(16) {
        float decay, beta, overlap; /* the last is the query's product with the key */
        uint32_t to;
    }
    tokens[n_rows];
};

/* The dimension of the keys that is a lane's i-th. */
DEVICE uint32_t own_dimension(uint32_t i) {
    return i / 4 * 4 * TEAM + threadIdx.x % TEAM * 4 + i % 4;
}

template <uint32_t n> DEVICE void load_own(float (&own)[n], const float *head, uint32_t size) {
    UNROLL
    for (uint32_t i = 0; i < n; i += 4) {
        if (size == n * TEAM) {
            *(float4 *)(own + i) = *(const float4 *)(head + own_dimension(i));
            continue;
        }
        UNROLL
        for (uint32_t j = i; j < i + 4; j++)
            own[j] = own_dimension(j) < size ? head[own_dimension(j)] : 0;
    }
}

template <uint32_t n> DEVICE void store_own(const float (&own)[n], float *head, uint32_t size) {
    UNROLL
    for (uint32_t i = 0; i < n; i += 4) {
        if (size == n * TEAM) {
            *(float4 *)(head + own_dimension(i)) = {own[i], own[i + 1], own[i + 2], own[i + 3]};
            continue;
        }
        UNROLL
        for (uint32_t j = i; j < i + 4; j++)
            if (own_dimension(j) < size)
                head[own_dimension(j)] = own[j];
    }
}

template <uint32_t n> DEVICE float team_dot(const float (&a)[n], const float (&b)[n]) {
    float sums[4] = {};
    UNROLL
    for (uint32_t i = 0; i < n; i++)
        sums[i % 4] = fmaf(a[i], b[i], sums[i % 4]);
    return reduce_lanes<TEAM>(sums[0] + sums[1] + (sums[2] + sums[3]), add_values());
}

/* A team prepares one row, as token number `token` of the chunk. */
template <uint32_t size>
DEVICE void prepare_token(delta_chunk<size> &chunk, const gpu_delta_net &net, uint32_t head,
                          uint32_t first_col, size_t row, uint32_t to, uint32_t token) {
    const uint32_t key_head =
        net.is_tiled ? head % net.n_key_heads : head / (net.n_heads / net.n_key_heads);
    const size_t at = (row * net.n_key_heads + key_head) * net.key_size;
    const uint32_t lane = threadIdx.x % TEAM;
    __align__(16) float query[size / TEAM], key[size / TEAM];
    load_own(query, net.queries + at, net.key_size);
    load_own(key, net.keys + at, net.key_size);
    const float2 values =
        ((const float2 *)(net.values + row * net.n_heads * net.value_size + first_col))[lane];
    const float alpha = net.alphas[row * net.n_heads + head] + net.biases[head];
    const float beta = sigmoid(net.betas[row * net.n_heads + head]);
    const float of_query = 1 / sqrtf((team_dot(query, query) + LENGTH_EPSILON) * net.key_size);
    const float of_key = 1 / sqrtf(team_dot(key, key) + LENGTH_EPSILON);
    UNROLL
    for (uint32_t i = 0; i < size / TEAM; i++)
        query[i] *= of_query, key[i] *= of_key;
    const float overlap = team_dot(query, key);
    if (token >= chunk.n_rows)
        return;
    store_own(query, chunk.queries[token], size);
    store_own(key, chunk.keys[token], size);
    ((float2 *)chunk.values[token])[lane] = values;
    if (lane == 0)
        chunk.tokens[token] = {expf(net.rates[head] * (alpha > 20 ? alpha : log1pf(expf(alpha)))),
                               beta, overlap, to};
}

/* A block takes a strip of columns of one head, for one chain. The result is read off the matrix
 * as it was before the token, so that both of a token's sums are taken at once. */
template <uint32_t size>
static __global__ void __launch_bounds__(DELTA_THREADS)
    apply_delta_rule(gpu_chains chains, gpu_delta_net net) {
    __shared__ delta_chunk<size> chunk;
    let_next_start();
    const gpu_chain chain = chains.chains[blockIdx.y];
    const uint32_t team = threadIdx.x / TEAM, first_col = blockIdx.x * DELTA_STRIP;
    const uint32_t width = net.n_heads * net.value_size, col = first_col + team;
    const auto column = [&](size_t slot) {
        return net.slots + (slot * width + col) * net.key_size;
    };
    __align__(16) float state[size / TEAM] = {};
    if (chain.from != GPU_NO_SLOT)
        load_own(state, column(chain.from), net.key_size);
    await_earlier();
    for (uint32_t done = 0; done < chain.n_rows; done += chunk.n_rows) {
        const uint32_t n_rows = min(chain.n_rows - done, chunk.n_rows),
                       first = chain.first_row + done;
        __syncthreads();
        for (uint32_t round = 0; round < n_rows; round += DELTA_STRIP) {
            const uint32_t row = first + min(round + team, n_rows - 1);
            prepare_token(chunk, net, first_col / net.value_size, first_col, row,
                          chains.links[row].to, round + team);
        }
        __syncthreads();
        for (uint32_t i = 0; i < n_rows; i++) {
            __align__(16) float query[size / TEAM], key[size / TEAM];
            load_own(key, chunk.keys[i], size);
            load_own(query, chunk.queries[i], size);
            const auto token = chunk.tokens[i];
            const float recalled = team_dot(state, key), read = team_dot(state, query);
            const float delta = token.beta * fmaf(-token.decay, recalled, chunk.values[i][team]);
            UNROLL
            for (uint32_t j = 0; j < size / TEAM; j++)
                state[j] = fmaf(key[j], delta, token.decay * state[j]);
            if (threadIdx.x % TEAM == 0)
                net.out[(size_t)(first + i) * width + col] =
                    fmaf(token.overlap, delta, token.decay * read);
            if (token.to != GPU_NO_SLOT)
                store_own(state, column(token.to), net.key_size);
        }
    }
}

void gpu_run_delta_net(gpu_queue *queue, const gpu_chains *chains, const gpu_delta_net *net) {
    launch(queue, net->key_size <= 128 ? apply_delta_rule<128> : apply_delta_rule<512>,
           {dim3(net->n_heads * net->value_size / DELTA_STRIP, chains->n_chains), DELTA_THREADS},
           *chains, *net);
}
