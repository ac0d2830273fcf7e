/* The sequences in the KV cache, and who has which page of it.
 *
 * Nodes run steps in order, so a page can change hands while steps that use it are under way. */
#pragma once

#include "engine/base/buffer.h"
#include "master/scheduler/scheduler.h"

struct sequence {
    struct request *request; /* NULL while it only keeps a finished request's cache */
    uint64_t turn;           /* when its request started or, later, finished */
    uint64_t awaited_step;   /* the serial of the step with its last token's logits, or 0 */
    uint64_t first_output;   /* the serial of the first step with logits for its request, or 0 */
    struct buffer tokens;    /* of int32_t: all that are known */
    struct buffer pages;     /* of uint32_t */
    size_t n_sent;           /* tokens that are in the cache, or on their way there */
    size_t n_announced;      /* entries of its page table that the nodes have */
};

struct sequences {
    struct sequence *all;
    size_t count;
    uint32_t *free_pages;
    size_t n_free_pages;
    uint64_t n_turns;
};

/* Clear them even if this fails. */
MUST_CHECK bool sequences_init(struct sequences *sequences, const struct segment_limits *limits,
                               struct error *err);
void sequences_clear(struct sequences *sequences);
/* For a new, empty pool with no step under way. Running requests keep their tokens. */
void sequences_restart(struct sequences *sequences, uint32_t n_pages);

static inline size_t sequence_length(const struct sequence *sequence) {
    return BUFFER_COUNT(&sequence->tokens, int32_t);
}

/* The first position whose logits a request needs. */
static inline size_t request_first_output(const struct request *request) {
    return request->n_prompt - (request->n_targets ? request->n_targets : 1);
}

/* Whether it has pages for all its tokens, and waits for no step. */
static inline bool sequence_is_ready(const struct sequence *sequence) {
    return !sequence->awaited_step &&
           BUFFER_COUNT(&sequence->pages, uint32_t) * PAGE_TOKENS >= sequence_length(sequence);
}

/* Gives a request the idle sequence that suits it best, or returns NULL if none is idle. Running
 * out of memory shows in that sequence's buffers. */
struct sequence *sequences_start(struct sequences *sequences, struct request *request);
void sequences_stop(struct sequences *sequences, struct sequence *sequence);

/* Keeps the cache of only the first `n_tokens` tokens, at most. */
void sequences_cut(struct sequences *sequences, struct sequence *sequence, size_t n_tokens);

/* Finds pages for all of a running sequence's tokens: free ones, then those of idle sequences, then
 * those of requests that started later, which will compute them again. Takes none unless it can
 * have them all, which the oldest request always can. */
void sequences_reserve(struct sequences *sequences, struct sequence *sequence);
