/* What sequences.c asks of each kind of state that a model has.
 *
 * Every call comes before the sequence's `n_sent` moves to `n_tokens`. */
#pragma once

#include "master/scheduler/sequences.h"

struct state_ops {
    /* Optional. The most of its first `n_tokens`, at most `n_sent`, that it can go on from. */
    size_t (*resume_point)(const struct sequences *sequences, const struct sequence *sequence,
                           size_t n_tokens);
    /* Optional, for a kind that overwrites: whether the next step could take that point away. */
    bool (*may_lose)(const struct sequences *sequences, const struct sequence *sequence,
                     size_t point);
    /* To one of its resume points. At 0 it holds nothing. */
    void (*rewind)(struct sequences *sequences, struct sequence *sequence, size_t n_tokens);
    /* To one of the donor's, further on. Only the first kind may fail, for want of memory. */
    bool (*fork)(struct sequences *sequences, struct sequence *sequence,
                 const struct sequence *donor, size_t n_tokens);
    /* Optional, for a kind that can run out. */
    bool (*reserve)(struct sequences *sequences, struct sequence *sequence);
    /* The further drafts that it could reserve for, and later rewind past, at nobody's cost. */
    size_t (*draft_room)(const struct sequences *sequences, const struct sequence *sequence);
    /* Adds what the nodes must know about the new rows to the next step. */
    void (*commit)(struct sequences *sequences, struct sequence *sequence, size_t n_tokens);
    /* As sequences_find_block. */
    bool (*find_block)(const struct sequences *sequences, const struct sequence *sequence,
                       size_t end, uint32_t *block);
    /* As sequences_start_restoring and sequences_end_restoring. */
    void (*start_restoring)(struct sequences *sequences, struct sequence *sequence,
                            const struct sequence *donor, size_t n_pages);
    void (*end_restoring)(struct sequences *sequences, struct sequence *sequence, size_t n_tokens);
    /* Optional. Its request has ended, so it lets go of what only that needed. */
    void (*release)(struct sequences *sequences, struct sequence *sequence);
};

extern const struct state_ops paged_state, ring_state, recurrent_state;

/* The blocks of the kinds that share them. Each is one allocation, or NULL without memory. A pool
 * is reset while no sequence holds anything. */
struct page_pool *page_pool_new(void);
void page_pool_reset(struct page_pool *pool, uint32_t n_pages);
struct slot_pool *slot_pool_new(void);
void slot_pool_reset(struct slot_pool *pool, const struct segment_limits *limits);

/* The position of a sequence's latest kept snapshot within its first `n_tokens`, or 0. */
size_t slots_latest_kept(const struct sequence *sequence, size_t n_tokens);
