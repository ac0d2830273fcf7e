/* Which experts each row goes to, and which of them are held here. */
#pragma once

#include "kernels/cuda/queue.h"

enum { GPU_MAX_EXPERTS = 1024 };

/* A row of `choices` has the weights of its `n_used` experts, and then their numbers. In a step of
 * few rows, `scores` may stand in for them. */
struct gpu_routing {
    const float *scores, *choices;
    uint32_t n_experts, n_used, first_expert, n_held;
};
