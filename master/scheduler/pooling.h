/* A request for a text's embedding. */
#pragma once

#include "engine/model/classifier.h"
#include "engine/model/pooling.h"
#include "engine/text/tokenizer/pair.h"
#include "master/scheduler/scheduler.h"

/* `vector` gets the mean of the last hidden states of `n_pooled` of the prompt's tokens. */
struct pooling_request {
    struct request request;
    float *vector; /* of the model's width */
    size_t n_pooled;
};

/* What makes a reranker's prompts, and turns their vectors into scores. */
struct ranker {
    struct pair_format pairs;
    struct classifier *classifier;
};

/* For the vector of that request's whole prompt. */
struct pooling_request pooling_request_for(const struct model *model, enum pooling pooling,
                                           struct request text, float *vector);

/* As scheduler_add. */
MUST_CHECK bool pooling_add(struct scheduler *scheduler, struct pooling_request *pooling,
                            struct error *err);
