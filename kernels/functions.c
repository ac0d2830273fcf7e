#include "kernels/functions.h"

#include "kernels/elementary.h"
#include "kernels/kernels.h"
#include "kernels/numbers.h"

enum { CHUNK = 256 };

/* The normal distribution is sigmoid(x P(x^2)). P is a fit that weights each x by its effect. */
static float normal_logit(float x, float square) {
    static const float terms[] = {2.6437881e-9F,   -2.26549371e-7F, 7.33324378e-6F, -1.06404442e-4F,
                                  -7.88270047e-5F, 7.26844914e-2F,  1.59576255F};
    float sum = terms[0];
    for (size_t i = 1; i < COUNT_OF(terms); i++)
        sum = sum * square + terms[i];
    return x * sum;
}

/* log(1 + e), where 1 + e would round a small e away. */
static float log_of_one_plus(float e) {
    return e < 0.01F ? e * (1 - e * (0.5F - e / 3)) : elementary_log(1 + e);
}

#define FOR_ALL(expression)        \
    for (size_t i = 0; i < n; i++) \
    expression

/* Most of the functions are a factor times a sigmoid. `x` is overwritten. */
static void apply(const struct kernels *kernels, uint32_t function, float *restrict x, size_t n,
                  float *restrict out) {
    const struct activation gelu = activation_get(ACTIVATION_GELU);
    float factors[CHUNK];
    FOR_ALL(factors[i] = 1);
    switch (function) {
    case FUNCTION_SIGMOID_OF_ROOT:
        FOR_ALL(x[i] = x[i] == 0 ? 0 : copysignf(sqrtf(fmaxf(fabsf(x[i]), 1e-6F)), x[i]));
        /* fall through */
    case FUNCTION_SIGMOID:
        kernels->sigmoid_gate(x, factors, n, out);
        return;
    case FUNCTION_SILU:
        kernels->sigmoid_gate(x, x, n, out);
        return;
    case FUNCTION_TANH_GELU:
        kernels->gate(gelu, x, factors, n, out);
        return;
    case FUNCTION_GELU:
        /* In one loop, the limit becomes a branch that keeps GCC from vectorising it. */
        FOR_ALL(out[i] = x[i] * x[i] < 36 ? x[i] * x[i] : 36);
        FOR_ALL(factors[i] = normal_logit(x[i], out[i]));
        kernels->sigmoid_gate(factors, x, n, out);
        return;
    case FUNCTION_TANH:
        FOR_ALL(x[i] *= 2);
        kernels->sigmoid_gate(x, factors, n, out);
        FOR_ALL(out[i] = 2 * out[i] - 1);
        return;
    case FUNCTION_INVERSE_ROOT:
        FOR_ALL(out[i] = 1 / sqrtf(x[i]));
        return;
    case FUNCTION_ROOT_OF_SOFTPLUS:
        kernels->sum_exp(x, n, 0, 1, out);
        FOR_ALL(out[i] = sqrtf(x[i] > 20 ? x[i] : log_of_one_plus(out[i])));
        return;
    default:
        kernels->sum_exp(x, n, 0, 1, out);
    }
}

void function_apply(const struct kernels *kernels, struct activating activating, const float *x,
                    size_t n, float *out) {
    for (size_t first = 0; first < n; first += CHUNK) {
        const size_t count = min_size(CHUNK, n - first);
        float arguments[CHUNK], results[CHUNK];
        for (size_t i = 0; i < count; i++)
            arguments[i] = x[first + i] * activating.scale + activating.offset;
        apply(kernels, activating.function, arguments, count, results);
        for (size_t i = 0; i < count; i++)
            out[first + i] = results[i] * activating.gain;
    }
}
