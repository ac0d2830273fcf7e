/* Kernels on one row of floats, and the tier as a whole. */
#include "kernels/elementary.h"
#include "kernels/lanes.h"
#include "kernels/scalar/scalar.h"
#include "kernels/tiers.h"

static void norm(const float *x, const float *weight, size_t n, float epsilon, float *out) {
    float squares[N_LANES] = {0};
    for (size_t i = 0; i < n; i++)
        squares[i % N_LANES] = fmaf(x[i], x[i], squares[i % N_LANES]);
    const float scale = norm_scale(lanes_sum(squares), n, epsilon);
    for (size_t i = 0; i < n; i++)
        out[i] = weight ? x[i] * scale * weight[i] : x[i] * scale;
}

static void gate(struct activation a, const float *gates, const float *up, size_t n, float *out) {
    for (size_t i = 0; i < n; i++) {
        const float g = gates[i] > a.limit ? a.limit : gates[i];
        const float u = fabsf(up[i]) > a.limit ? copysignf(a.limit, up[i]) : up[i];
        const float slope = a.cubic * g * g + a.linear;
        out[i] = g / (1 + elementary_exp(0 - g * slope)) * (u + a.shift);
    }
}

static void sigmoid_gate(const float *gates, const float *x, size_t n, float *out) {
    for (size_t i = 0; i < n; i++)
        out[i] = x[i] / (1 + elementary_exp(0 - gates[i]));
}

static float largest(const float *x, size_t n) {
    float most = -INFINITY;
    for (size_t i = 0; i < n; i++)
        most = x[i] > most ? x[i] : most;
    return most + 0; /* which of two zeros wins must not show */
}

static float sum_exp(const float *x, size_t n, float shift, float scale, float *out) {
    float sums[N_LANES] = {0};
    for (size_t i = 0; i < n; i++) {
        const float term = elementary_exp((x[i] - shift) * scale);
        sums[i % N_LANES] += term;
        if (out)
            out[i] = term;
    }
    return lanes_sum(sums);
}

static void blend(float *x, float keep, const float *y, float take, size_t n) {
    for (size_t i = 0; i < n; i++)
        x[i] = x[i] * keep + y[i] * take;
}

void scalar_add_kernels(struct kernels *kernels) {
    scalar_add_products(kernels);
    scalar_add_quantisers(kernels);
    scalar_add_conversions(kernels);
    scalar_add_short_rows(kernels);
    scalar_add_delta(kernels);
    kernels->norm = norm;
    kernels->gate = gate;
    kernels->sigmoid_gate = sigmoid_gate;
    kernels->largest = largest;
    kernels->sum_exp = sum_exp;
    kernels->blend = blend;
}
