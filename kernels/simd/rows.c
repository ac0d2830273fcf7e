/* Kernels on one row of floats. A row's tail is padded and goes through the same arithmetic. */
#include "kernels/lanes.h"
#include "kernels/simd/exp.h"

INLINE floats load_tail(const float *x, size_t n, float padding) {
    float lanes[N_LANES];
    floats_store(lanes, floats_splat(padding));
    memcpy(lanes, x, n * sizeof *x);
    return floats_load(lanes);
}

INLINE void store_tail(float *out, size_t n, floats values) {
    float lanes[N_LANES];
    floats_store(lanes, values);
    memcpy(out, lanes, n * sizeof *out);
}

INLINE float sum_lanes(floats values) {
    float lanes[N_LANES];
    floats_store(lanes, values);
    return lanes_sum(lanes);
}

static void norm(const float *x, const float *weight, size_t n, float epsilon, float *out) {
    floats squares = floats_splat(0);
    for (size_t i = 0; i < n; i += N_LANES) {
        const floats values = i + N_LANES <= n ? floats_load(x + i) : load_tail(x + i, n - i, 0);
        squares = floats_fma(values, values, squares);
    }
    const float scale = norm_scale(sum_lanes(squares), n, epsilon);
    for (size_t i = 0; i < n; i++)
        out[i] = weight ? x[i] * scale * weight[i] : x[i] * scale;
}

INLINE floats gated(struct activation a, floats gates, floats up) {
    const floats g = floats_min(floats_splat(a.limit), gates);
    const floats u = floats_max(floats_splat(-a.limit), floats_min(floats_splat(a.limit), up));
    const floats slope = floats_add(floats_multiply(floats_multiply(floats_splat(a.cubic), g), g),
                                    floats_splat(a.linear));
    return floats_multiply(floats_times_sigmoid(g, floats_multiply(g, slope)),
                           floats_add(u, floats_splat(a.shift)));
}

static void gate(struct activation a, const float *gates, const float *up, size_t n, float *out) {
    size_t i = 0;
    for (; i + N_LANES <= n; i += N_LANES)
        floats_store(out + i, gated(a, floats_load(gates + i), floats_load(up + i)));
    if (i < n)
        store_tail(out + i, n - i,
                   gated(a, load_tail(gates + i, n - i, 0), load_tail(up + i, n - i, 0)));
}

static void sigmoid_gate(const float *gates, const float *x, size_t n, float *out) {
    size_t i = 0;
    for (; i + N_LANES <= n; i += N_LANES)
        floats_store(out + i, floats_times_sigmoid(floats_load(x + i), floats_load(gates + i)));
    if (i < n)
        store_tail(
            out + i, n - i,
            floats_times_sigmoid(load_tail(x + i, n - i, 0), load_tail(gates + i, n - i, 0)));
}

static float largest(const float *x, size_t n) {
    floats most = floats_splat(-INFINITY);
    size_t i = 0;
    for (; i + N_LANES <= n; i += N_LANES)
        most = floats_max(floats_load(x + i), most);
    float lanes[N_LANES];
    floats_store(lanes, most);
    for (int width = N_LANES / 2; width > 0; width /= 2)
        for (int lane = 0; lane < width; lane++)
            lanes[lane] = lanes[lane + width] > lanes[lane] ? lanes[lane + width] : lanes[lane];
    for (; i < n; i++)
        lanes[0] = x[i] > lanes[0] ? x[i] : lanes[0];
    return lanes[0] + 0;
}

INLINE floats exp_terms(floats x, float shift, float scale) {
    return floats_exp(
        floats_multiply(floats_subtract(x, floats_splat(shift)), floats_splat(scale)));
}

static float sum_exp(const float *x, size_t n, float shift, float scale, float *out) {
    floats sums = floats_splat(0);
    size_t i = 0;
    for (; i + N_LANES <= n; i += N_LANES) {
        const floats terms = exp_terms(floats_load(x + i), shift, scale);
        sums = floats_add(sums, terms);
        if (out)
            floats_store(out + i, terms);
    }
    if (i < n) {
        const floats terms = exp_terms(load_tail(x + i, n - i, -INFINITY), shift, scale);
        sums = floats_add(sums, terms);
        if (out)
            store_tail(out + i, n - i, terms);
    }
    return sum_lanes(sums);
}

static void blend(float *x, float keep, const float *y, float take, size_t n) {
    for (size_t i = 0; i < n; i += N_LANES)
        floats_store(x + i, floats_add(floats_multiply(floats_load(x + i), floats_splat(keep)),
                                       floats_multiply(floats_load(y + i), floats_splat(take))));
}

void TIER(add_rows)(struct kernels *kernels) {
    kernels->norm = norm;
    kernels->gate = gate;
    kernels->sigmoid_gate = sigmoid_gate;
    kernels->largest = largest;
    kernels->sum_exp = sum_exp;
    kernels->blend = blend;
}
