/* A request for how likely given tokens are. */
#pragma once

#include "master/scheduler/scheduler.h"

/* Target i is a token that might follow the i-th of the prompt's last `n_targets` tokens, and
 * scores[i] gets the natural logarithm of its probability there. */
struct scoring_request {
    struct request request;
    const int32_t *targets;
    float *scores;
    size_t n_targets; /* at least 1 */
};

/* As scheduler_add. */
MUST_CHECK bool scoring_add(struct scheduler *scheduler, struct scoring_request *scoring,
                            struct error *err);
