/* Runs many requests at once on a loaded cluster: prompt chunks and next tokens share steps.
 *
 * Requests that start with the same tokens share that part of the KV cache, and a finished
 * request's is kept until its pages are needed. One thread drives a scheduler, and callbacks run on
 * it. */
#pragma once

#include "engine/sampling/odds.h"
#include "engine/sampling/sampler.h"
#include "master/cluster/cluster.h"

enum finish {
    FINISH_NONE,    /* still under way */
    FINISH_STOPPED, /* by its callback */
    FINISH_LENGTH,  /* it has its max_tokens, all its scores, or its pooled state */
    FINISH_CONTEXT, /* it has grown to scheduler_context */
    FINISH_STUCK,   /* its sampler's constraint allows no token */
    FINISH_CANCELLED,
    FINISH_FAILED, /* scheduler_advance has said why */
};

/* The caller owns a request, and keeps it and what it points to until `finish` is set. */
struct request {
    const int32_t *prompt;
    size_t n_prompt;
    size_t max_tokens; /* at least 1; SIZE_MAX: no limit */
    struct sampler *sampler;
    bool wants_logits;
    /* Optional. `logits` is the whole raw vocabulary if it was asked for, else NULL. Returning
     * false stops the request. */
    bool (*on_token)(struct request *request, int32_t token, const float *logits);
    void *context;
    bool ignores_cache; /* it computes all of its prompt itself */
    size_t cache_owner; /* it shares a cache only with requests that have the same number */

    /* Optional: before each callback, this gets the token's odds and those of the likeliest. */
    struct token_odds *odds;
    size_t n_likeliest; /* at most MAX_LIKELIEST, and the size of the vocabulary */

    /* A request with targets generates nothing, and needs only its prompt from above. Target i is a
     * token that might follow the i-th of the prompt's last `n_targets` tokens, and scores[i] gets
     * the natural logarithm of its probability there. */
    const int32_t *targets;
    float *scores;
    size_t n_targets;

    /* Nor does one with `n_pooled`. `pooled` gets
     * the mean of those of the prompt's last `n_pooled` tokens. */
    float *pooled;
    size_t n_pooled;

    /* Set by the scheduler. Times are from clock_seconds. */
    enum finish finish;
    size_t n_reused;    /* prompt tokens that were in the cache, of those that need no logits */
    size_t n_generated; /* tokens, or hidden states */
    double added_at, first_token_at, finished_at;
};

struct scheduler;

struct scheduler *scheduler_new(struct cluster *cluster, struct error *err);
void scheduler_free(struct scheduler *scheduler); /* before its cluster; drops what is under way */

/* Whether a prompt fits in `n_context`, which is from cluster_longest_request. */
MUST_CHECK bool scheduler_check_length(const struct model *model, size_t n_context, size_t n_prompt,
                                       struct error *err);

/* Queues a request. Refuses an empty prompt, and one that is longer than the context. */
MUST_CHECK bool scheduler_add(struct scheduler *scheduler, struct request *request,
                              struct error *err);

/* Finishes a request at once. Not from a callback. */
void scheduler_cancel(struct scheduler *scheduler, struct request *request);

/* Whether any request is unfinished. */
bool scheduler_is_busy(const struct scheduler *scheduler);

/* Starts the steps that can start, and waits for one to finish, a signal, or a tenth of a second.
 * If a node is lost it recovers, which can take long, and requests then compute their history
 * again. It fails when it gives requests up. The others, and new ones, can still go on,
 * unless the model's file has changed. */
MUST_CHECK bool scheduler_advance(struct scheduler *scheduler, struct error *err);

/* While it is not busy: as cluster_tend. With `keeps_room`, it takes no plan in which a finished
 * request could not go on. */
void scheduler_tend(struct scheduler *scheduler, bool keeps_room);

/* The longest that a request can be. It may change when nodes come and go. */
size_t scheduler_context(const struct scheduler *scheduler);

/* Whether a request that fitted the context earlier still does. */
MUST_CHECK bool scheduler_check_remains(const struct scheduler *scheduler, size_t n_tokens,
                                        struct error *err);

/* Forgets what finished requests left in the KV cache. */
void scheduler_clear_cache(struct scheduler *scheduler);
