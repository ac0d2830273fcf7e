/* The sequences in the KV cache, and who has which page of it.
 *
 * Nodes run steps in order, so a page can change hands while steps that use it are under way. Only
 * full pages have several holders, so nobody writes to another's. Windowed layers may instead
 * have a ring for each sequence, in which new positions take the places of old ones. */
#pragma once

#include "engine/base/buffer.h"
#include "kernels/numbers.h"
#include "master/scheduler/scheduler.h"

/* Equal tokens give another sequence's cache only if these are equal too. */
struct cache_key {
    size_t owner;
    bool is_long; /* LongRoPE turns all of a sequence's keys by other frequencies once it is */
};

static inline bool cache_keys_match(struct cache_key a, struct cache_key b) {
    return a.owner == b.owner && a.is_long == b.is_long;
}

struct sequence {
    struct request *request; /* NULL while it only keeps a finished request's cache */
    uint64_t turn;           /* when its request started or, later, finished */
    uint64_t awaited_step;   /* the serial of the step with its last token's logits, or 0 */
    uint64_t first_output;   /* the serial of the first step with logits for its request, or 0 */
    struct cache_key key;
    struct buffer tokens; /* of int32_t: all that are known */
    struct buffer pages;  /* of uint32_t */
    size_t n_sent;        /* tokens that are in the cache, or on their way there */
    size_t n_announced;   /* entries of its page table that the nodes have */
    size_t n_overwritten; /* positions that are gone from its ring */
    uint32_t n_runs;      /* over recurrent state */
    bool is_pooling;      /* for hidden states */

    /* While a step is put together. */
    size_t n_stored; /* tokens that earlier steps put in the cache */
    bool is_waiting; /* for an older request to compute the tokens that both start with */
};

struct sequences {
    struct sequence *all;
    size_t count;
    struct segment_limits limits;
    const struct model_info *model;
    uint32_t *free_pages;
    size_t n_free_pages;
    uint16_t *n_holders; /* by page */
    uint64_t n_turns;
    struct buffer copies; /* of struct page_copy: those that the next step must make */
};

/* Clear them even if this fails. */
MUST_CHECK bool sequences_init(struct sequences *sequences, const struct segment_limits *limits,
                               const struct model_info *model, struct error *err);
void sequences_clear(struct sequences *sequences);
/* For a new, empty pool with no step under way. Running requests keep their tokens. */
void sequences_restart(struct sequences *sequences, const struct segment_limits *limits);

static inline size_t sequence_length(const struct sequence *sequence) {
    return BUFFER_COUNT(&sequence->tokens, int32_t);
}

static inline size_t sequence_n_pages(const struct sequence *sequence) {
    return BUFFER_COUNT(&sequence->pages, uint32_t);
}

static inline uint32_t *sequence_page(const struct sequence *sequence, size_t index) {
    return BUFFER_ITEMS(&sequence->pages, uint32_t) + index;
}

static inline bool sequence_is_in_prompt(const struct sequence *sequence) {
    return sequence_length(sequence) - sequence->n_sent > 1 || sequence->is_pooling;
}

/* The position of the first output that a request needs, and of the next. */
static inline size_t request_first_output(const struct request *request) {
    return request->n_prompt - max_size(request->n_targets + request->n_pooled, 1);
}
static inline size_t request_next_output(const struct request *request) {
    return request_first_output(request) + request->n_generated;
}

/* How many of the first `most` tokens are the same in both. */
size_t tokens_in_common(const int32_t *a, const int32_t *b, size_t most);

/* Whether it has pages for all its tokens, and waits for no step. */
static inline bool sequence_is_ready(const struct sequence *sequence) {
    return !sequence->awaited_step && !sequence->is_waiting &&
           sequence_n_pages(sequence) * PAGE_TOKENS >= sequence_length(sequence);
}

/* Gives a request the idle sequence that suits it best, or returns NULL if none is idle. Running
 * out of memory shows in that sequence's buffers. */
struct sequence *sequences_start(struct sequences *sequences, struct request *request);
void sequences_stop(struct sequences *sequences, struct sequence *sequence);

/* Adds a generated token. With the one that makes it long, a sequence loses its cache. */
void sequences_append(struct sequences *sequences, struct sequence *sequence, int32_t token);

/* The first position that a windowed layer needs in order to go on after `n_tokens`. */
static inline size_t sequences_window_start(const struct sequences *sequences, size_t n_tokens) {
    return n_tokens + 1 - min_size(n_tokens + 1, sequences->model->window);
}

/* Whether its ring lets it go on from its first `n_tokens`. */
static inline bool sequences_can_return(const struct sequences *sequences,
                                        const struct sequence *sequence, size_t n_tokens) {
    if (sequences->limits.n_slots && n_tokens < sequence->n_sent)
        return false;
    return sequences_window_start(sequences, n_tokens) >= sequence->n_overwritten;
}

/* After its `n_sent` has risen. */
void sequences_note_sent(const struct sequences *sequences, struct sequence *sequence);

/* Keeps the cache of only the first `n_tokens` tokens, at most. */
void sequences_cut(struct sequences *sequences, struct sequence *sequence, size_t n_tokens);

/* Makes another's page this entry of a sequence's table, or the next one. */
void sequences_share_page(struct sequences *sequences, struct sequence *sequence, size_t index,
                          uint32_t page);

/* Finds pages for all of a running sequence's tokens: free ones, then those of idle sequences, then
 * those of requests that started later, which will compute them again. Takes none unless it can
 * have them all, which the oldest request always can. */
void sequences_reserve(struct sequences *sequences, struct sequence *sequence);
