/* Functions of each number of a row. Every tier runs this same code, on its own exp. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum function {
    FUNCTION_SIGMOID,
    FUNCTION_SILU,
    FUNCTION_TANH_GELU,
    FUNCTION_GELU, /* within 1e-6 */
    FUNCTION_TANH,
    FUNCTION_SIGMOID_OF_ROOT, /* of sign(x) sqrt(|x|) */
    FUNCTION_INVERSE_ROOT,
    FUNCTION_EXP,
    FUNCTION_ROOT_OF_SOFTPLUS,
    FUNCTION_COUNT,
};

/* gain * function(scale * x + offset) */
struct activating {
    uint32_t function;
    float scale, offset, gain;
};

static inline struct activating function_alone(enum function function) {
    return (struct activating){.function = function, .scale = 1, .offset = 0, .gain = 1};
}

struct kernels;

/* `out` may be `x`. */
void function_apply(const struct kernels *kernels, struct activating activating, const float *x,
                    size_t n, float *out);
