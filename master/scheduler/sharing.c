#include "master/scheduler/sharing.h"

enum { WORTH_WAITING_FOR = 16 }; /* tokens */

/* How many of the other's first `most` tokens would serve. */
static size_t n_useful(const struct sequences *sequences, const struct sequence *sequence,
                       const struct sequence *other, size_t most) {
    most = min_size(most, request_next_output(sequence->request));
    if (sequences->limits.n_slots)
        return 0;
    if (other == sequence || most <= sequence->n_sent || sequence->request->ignores_cache ||
        !cache_keys_match(sequence->key, other->key))
        return 0;
    const size_t n = tokens_in_common(BUFFER_ITEMS(&sequence->tokens, int32_t),
                                      BUFFER_ITEMS(&other->tokens, int32_t), most);
    return sequences_can_return(sequences, other, n) ? n : 0;
}

/* The sequence that takes it furthest, or NULL. */
static const struct sequence *find_donor(const struct sequences *sequences,
                                         const struct sequence *sequence, size_t *n_tokens) {
    const struct sequence *donor = NULL;
    *n_tokens = sequence->n_sent;
    for (const struct sequence *other = sequences->all; other < sequences->all + sequences->count;
         other++) {
        const size_t n = n_useful(sequences, sequence, other, other->n_stored);
        if (n > *n_tokens) {
            *n_tokens = n;
            donor = other;
        }
    }
    return donor;
}

static void skip_to(struct sequence *sequence, size_t n_tokens) {
    struct request *request = sequence->request;
    if (request->n_generated == 0)
        request->n_reused = min_size(request->n_reused + n_tokens - sequence->n_sent, n_tokens);
    sequence->n_sent = n_tokens;
}

/* Brings its own ring up to `n_tokens`. A page also brings the donor's losses with it. */
static void copy_ring(struct sequences *sequences, struct sequence *sequence,
                      const struct sequence *donor, size_t n_tokens) {
    const struct segment_limits *limits = &sequences->limits;
    const size_t start = sequences_window_start(sequences, n_tokens);
    const size_t first = max_size(start, sequence->n_sent) / PAGE_TOKENS;
    const size_t end = min_size(divide_up(n_tokens, PAGE_TOKENS), first + limits->n_ring_pages);
    for (size_t i = first; i < end; i++)
        BUFFER_PUSH(&sequences->copies, struct page_copy, STATE_RING,
                    ring_page(limits, (size_t)(donor - sequences->all), i),
                    ring_page(limits, (size_t)(sequence - sequences->all), i));
    if (limits->n_ring_pages)
        sequence->n_overwritten = max_size(max_size(sequence->n_overwritten, donor->n_overwritten),
                                           start > sequence->n_sent ? first * PAGE_TOKENS : 0);
}

/* All but a last page that is not full. */
static void take(struct sequences *sequences, struct sequence *sequence,
                 const struct sequence *donor, size_t n_tokens) {
    copy_ring(sequences, sequence, donor, n_tokens);
    for (size_t i = sequence->n_sent / PAGE_TOKENS; i < n_tokens / PAGE_TOKENS; i++) {
        sequences_share_page(sequences, sequence, i, *sequence_page(donor, i));
        if (sequence->pages.failed)
            return;
        skip_to(sequence, (i + 1) * PAGE_TOKENS);
        sequence->n_stored = sequence->n_sent;
    }
}

/* Copies pile up while no step starts, and a step takes only so many. */
static bool has_room_for_ring(const struct sequences *sequences) {
    return BUFFER_COUNT(&sequences->copies, struct page_copy) <=
           (sequences->count - 1) * sequences->limits.n_ring_pages;
}

void sharing_take_pages(struct sequences *sequences, struct sequence *sequence) {
    size_t n_tokens;
    const struct sequence *donor = find_donor(sequences, sequence, &n_tokens);
    n_tokens -= n_tokens % PAGE_TOKENS;
    if (donor && n_tokens > sequence->n_sent && sequences_can_return(sequences, donor, n_tokens) &&
        has_room_for_ring(sequences))
        take(sequences, sequence, donor, n_tokens);
}

bool sharing_should_wait(const struct sequences *sequences, const struct sequence *sequence) {
    for (const struct sequence *other = sequences->all; other < sequences->all + sequences->count;
         other++)
        if (other->request && other->turn < sequence->turn && sequence_is_ready(other) &&
            n_useful(sequences, sequence, other, sequence_length(other)) >=
                max_size(sequence->n_sent, other->n_stored) + WORTH_WAITING_FOR)
            return true;
    return false;
}

void sharing_take_rest(struct sequences *sequences, struct sequence *sequence) {
    size_t n_tokens;
    const struct sequence *donor = find_donor(sequences, sequence, &n_tokens);
    if (!donor)
        return;
    take(sequences, sequence, donor, n_tokens);
    const size_t index = sequence->n_sent / PAGE_TOKENS;
    if (sequence->n_sent < n_tokens)
        BUFFER_PUSH(&sequences->copies, struct page_copy, STATE_PAGED, *sequence_page(donor, index),
                    *sequence_page(sequence, index));
    skip_to(sequence, min_size(n_tokens, (index + 1) * PAGE_TOKENS));
}
