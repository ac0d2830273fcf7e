/* A request, and the driver that gives it its meaning.
 *
 * To the scheduler a request is tokens to run, of which the last few give results. Its driver says
 * what each of those rows must return, takes the results in order, and may propose more rows. Each
 * kind of request is a struct that starts with a `struct request`, in a file with its driver. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/graph/step.h"
#include "engine/sampling/odds.h"
#include "kernels/numbers.h"

enum finish {
    FINISH_NONE,    /* still under way */
    FINISH_STOPPED, /* by its callback */
    FINISH_LENGTH,  /* it has all the results that it asked for */
    FINISH_CONTEXT, /* it has grown to scheduler_context */
    FINISH_STUCK,   /* its sampler's constraint allows no token */
    FINISH_CANCELLED,
    FINISH_FAILED, /* scheduler_advance has said why */
};

/* The caller owns a request, and keeps it and what it points to until `finish` is set. */
struct request {
    const int32_t *prompt;
    size_t n_prompt;
    size_t n_trailing;  /* for an encoder: tokens at the prompt's end that give no result */
    bool ignores_cache; /* it computes all of its prompt itself */
    size_t cache_owner; /* it shares a cache only with requests that have the same number */
    /* Its prompt ends with a tool's result. Once the user speaks again, a template may rewrite all
     * that came after their last message. */
    bool continues_turn;
    struct buffer *final_text; /* optional: as it finishes, it gets the tokens that have state */

    /* Set by its driver. */
    const struct driver *driver;
    size_t
        first_output; /* the position of the first row with a result; the next ones have one too */
    size_t n_generated; /* results that it has taken: tokens, scores or hidden states */
    size_t draft_limit; /* the most results that it can take, if it may have drafts; else 0 */

    /* Set by the scheduler. Times are from clock_seconds. */
    enum finish finish;
    size_t n_reused;   /* prompt tokens that were in the cache, of those that give no result */
    size_t n_computed; /* positions that finished steps have passed, or 0 before the first */
    size_t n_drafted, n_accepted; /* drafted rows that were run, and those of them that counted */
    double added_at, first_token_at, finished_at;
};

static inline size_t request_next_output(const struct request *request) {
    return request->first_output + request->n_generated;
}

/* Of its prompt's tokens, those that were cached or have been computed. */
static inline size_t request_n_prompt_done(const struct request *request) {
    return min_size(max_size(request->n_reused, request->n_computed), request->n_prompt);
}

/* Of the pool of pages: its size, those that running requests hold, and those that hold anything.
 */
struct pool_use {
    size_t n_pages, n_running, n_held;
};

/* What a row must return, as in struct step_output. `{0}` is all of its values. */
struct row_needs {
    uint32_t k, n_named_ids;
    const int32_t *named_ids; /* valid until the next call on the driver */
};

/* What a driver makes of a result. */
struct proposal {
    enum finish finish;
    bool repeats_row;      /* the result did not serve, so the row must run again */
    const int32_t *tokens; /* rows to add; valid until the next call on the driver */
    size_t n_tokens;
};

struct driver {
    enum segment_port port;
    /* It proposes rows past its prompt. Somebody waits for each, and a later request may well go on
     * from them, so its rows come first and its cache is worth keeping. */
    bool extends_prompt;
    /* For the row at `position` of `tokens`. It may be asked again if the row's state is lost. Past
     * the next result of a request that extends its prompt, the tokens are only drafts. */
    struct row_needs (*ask)(struct request *request, const int32_t *tokens, size_t position);
    /* The result for request_next_output. It raises `n_generated`, or has the row repeated. */
    struct proposal (*take)(struct request *request, const int32_t *tokens,
                            const struct logits *result);
};
