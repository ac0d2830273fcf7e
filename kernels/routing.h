/* DeepSeek's kind of router, which other families have taken up. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MAX_EXPERTS = 1 << 10, MAX_USED_EXPERTS = 32 };

enum gating { GATING_SOFTMAX, GATING_SIGMOID, GATING_ROOT_OF_SOFTPLUS, GATING_COUNT };

struct routing {
    uint32_t n_used;
    uint32_t gating;
    /* A group's score is that of its best expert under a softmax, and else of its best two. */
    uint32_t n_groups, n_used_groups;
    uint32_t normalises; /* the weights, so that they add up to `scale` */
    float scale;
};

struct router_row {
    const float *scores;
    size_t n_experts;
    const float *bias;  /* optional: it counts in the choice, and not in the weights */
    const float *named; /* optional: the experts to take instead. Any that is none counts as 0. */
};

struct kernels;

/* Writes the experts' weights and then their numbers, the best first and ties to the lower. */
void routing_choose(const struct kernels *kernels, const struct routing *routing,
                    const struct router_row *row, float *out);
