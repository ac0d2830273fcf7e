/* Rings: the keys and values of windowed layers.
 *
 * Each sequence has a ring of pages to itself, a little longer than the window, in which new
 * positions take the places of old ones. So it never runs out, but it can resume only where the
 * whole window is still in the ring, and a fork must copy that window. Points further back
 * live on as bookmarks (retention.h). */
#include <assert.h>

#include "master/scheduler/state_kinds.h"

/* The first position that a windowed layer needs in order to go on after `n_tokens`. */
static size_t window_start(const struct sequences *sequences, size_t n_tokens) {
    return n_tokens + 1 - min_size(n_tokens + 1, sequences->model->window);
}

static size_t ring_resume_point(const struct sequences *sequences, const struct sequence *sequence,
                                size_t n_tokens) {
    return window_start(sequences, n_tokens) >= sequence->n_overwritten ? n_tokens : 0;
}

/* A page allows for the drafts that have yet to join. */
static bool ring_may_lose(const struct sequences *sequences, const struct sequence *sequence,
                          size_t point) {
    const size_t end = min_size(sequence_length(sequence) + PAGE_TOKENS,
                                sequence->n_sent + sequences->limits.n_rows);
    return end >
           window_start(sequences, point) + (size_t)sequences->limits.n_ring_pages * PAGE_TOKENS;
}

static void rewind_ring(struct sequences *sequences, struct sequence *sequence, size_t n_tokens) {
    if (n_tokens == 0)
        sequence->n_overwritten = 0;
    assert(window_start(sequences, n_tokens) >= sequence->n_overwritten);
}

/* The window of its last known token must stay in the ring. */
static size_t ring_draft_room(const struct sequences *sequences, const struct sequence *sequence) {
    const size_t end = window_start(sequences, sequence_n_known(sequence) - 1) +
                       (size_t)sequences->limits.n_ring_pages * PAGE_TOKENS;
    return end - min_size(end, sequence_length(sequence));
}

static void commit_ring(struct sequences *sequences, struct sequence *sequence, size_t n_tokens) {
    const size_t n_in_ring = (size_t)sequences->limits.n_ring_pages * PAGE_TOKENS;
    if (n_tokens > n_in_ring + sequence->n_overwritten)
        sequence->n_overwritten = n_tokens - n_in_ring;
    assert(window_start(sequences, n_tokens) >= sequence->n_overwritten);
}

/* A page also brings the donor's losses with it. */
static bool fork_ring(struct sequences *sequences, struct sequence *sequence,
                      const struct sequence *donor, size_t n_tokens) {
    const struct segment_limits *limits = &sequences->limits;
    const size_t start = window_start(sequences, n_tokens);
    const size_t first = max_size(start, sequence->n_sent) / PAGE_TOKENS;
    const size_t end = min_size(divide_up(n_tokens, PAGE_TOKENS), first + limits->n_ring_pages);
    for (size_t i = first; i < end; i++)
        BUFFER_PUSH(&sequences->copies, struct page_copy, .kind = STATE_RING,
                    .from = ring_page(limits, sequence_id(sequences, donor), i),
                    .to = ring_page(limits, sequence_id(sequences, sequence), i));
    sequence->n_overwritten = max_size(max_size(sequence->n_overwritten, donor->n_overwritten),
                                       start > sequence->n_sent ? first * PAGE_TOKENS : 0);
    return true;
}

static bool find_ring_page(const struct sequences *sequences, const struct sequence *sequence,
                           size_t end, uint32_t *block) {
    const size_t index = (end - 1) / PAGE_TOKENS;
    *block = ring_page(&sequences->limits, sequence_id(sequences, sequence), index);
    return index * PAGE_TOKENS >= sequence->n_overwritten;
}

static void start_restoring_ring(struct sequences *sequences, struct sequence *sequence,
                                 const struct sequence *donor, size_t n_pages) {
    (void)donor, (void)n_pages;
    rewind_ring(sequences, sequence, 0);
}

static void end_restoring_ring(struct sequences *sequences, struct sequence *sequence,
                               size_t n_tokens) {
    sequence->n_overwritten = window_start(sequences, n_tokens) / PAGE_TOKENS * PAGE_TOKENS;
}

const struct state_ops ring_state = {
    .resume_point = ring_resume_point,
    .may_lose = ring_may_lose,
    .rewind = rewind_ring,
    .fork = fork_ring,
    .draft_room = ring_draft_room,
    .commit = commit_ring,
    .find_block = find_ring_page,
    .start_restoring = start_restoring_ring,
    .end_restoring = end_restoring_ring,
};
