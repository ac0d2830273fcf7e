/* A request for a text's embedding. */
#pragma once

#include "master/scheduler/scheduler.h"

/* `vector` gets the mean of the last hidden states of the prompt's last `n_pooled` tokens. */
struct pooling_request {
    struct request request;
    float *vector; /* of the model's width */
    size_t n_pooled;
};

/* As scheduler_add. */
MUST_CHECK bool pooling_add(struct scheduler *scheduler, struct pooling_request *pooling,
                            struct error *err);
