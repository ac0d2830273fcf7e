/* A request that answers its prompt, one sampled token after another.
 *
 * Drafts cannot change its answer. Its sampler picks each token in turn, from just the logits that
 * it would have asked for without them, and never learns what was drafted. */
#pragma once

#include "engine/sampling/sampler.h"
#include "master/scheduler/scheduler.h"

struct generation_request {
    struct request request;
    size_t max_tokens; /* at least 1; SIZE_MAX: no limit */
    struct sampler *sampler;
    bool wants_logits, refuses_drafts;
    /* Optional. `logits` is the whole raw vocabulary if it was asked for, else NULL. Returning
     * false stops the request. */
    bool (*on_token)(void *context, int32_t token, const float *logits);
    void *context;

    /* Optional: before each callback, this gets the token's odds and those of the likeliest. */
    struct token_odds *odds;
    size_t n_likeliest; /* at most MAX_LIKELIEST, and the size of the vocabulary */

    /* Set by its driver. */
    int32_t latest_token;
    bool is_prepared; /* its sampler is, for the next result */
};

/* As scheduler_add. */
MUST_CHECK bool generation_add(struct scheduler *scheduler, struct generation_request *generation,
                               struct error *err);
