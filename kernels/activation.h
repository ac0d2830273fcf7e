/* How a gated FFN joins its two products. With g = min(gate, limit) and u = up, clamped to within
 * the limit, the result is g sigmoid(g (linear + cubic g^2)) (u + shift). */
#pragma once

#include <math.h>
#include <stdint.h>

struct activation {
    float linear, cubic, limit, shift;
};

enum activation_id {
    ACTIVATION_SILU,
    ACTIVATION_GELU,    /* its tanh form, since 1 + tanh z = 2 sigmoid(2z) */
    ACTIVATION_CLAMPED, /* gpt-oss's */
    ACTIVATION_COUNT,
};

static inline struct activation activation_get(uint32_t id) {
    static const struct activation all[ACTIVATION_COUNT] = {
        {1, 0, INFINITY, 0},
        {1.59576912F, 1.59576912F * 0.044715F, INFINITY, 0},
        {1.702F, 0, 7, 1},
    };
    return all[id];
}
