#include "master/scheduler/sharing.h"

enum { WORTH_WAITING_FOR = 16 }; /* tokens */

/* How many of the other's first `most` tokens would serve. */
static size_t n_useful(const struct sequences *sequences, const struct sequence *sequence,
                       const struct sequence *other, size_t most) {
    most = min_size(most, request_next_output(sequence->request));
    if (other == sequence || most <= sequence->n_sent || sequence->request->ignores_cache)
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

static void take_pages(struct sequences *sequences, struct sequence *sequence,
                       const struct sequence *donor, size_t n_tokens) {
    for (size_t i = sequence->n_sent / PAGE_TOKENS; i < n_tokens / PAGE_TOKENS; i++) {
        sequences_share_page(sequences, sequence, i, *sequence_page(donor, i));
        if (sequence->pages.failed)
            return;
        skip_to(sequence, (i + 1) * PAGE_TOKENS);
        sequence->n_stored = sequence->n_sent;
    }
}

void sharing_take_pages(struct sequences *sequences, struct sequence *sequence) {
    size_t n_tokens;
    const struct sequence *donor =
        sequences->limits.n_ring_pages ? NULL : find_donor(sequences, sequence, &n_tokens);
    if (donor)
        take_pages(sequences, sequence, donor, n_tokens);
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

static void copy_ring(struct sequences *sequences, struct sequence *sequence,
                      const struct sequence *donor, size_t n_tokens, struct buffer *copies) {
    const struct segment_limits *limits = &sequences->limits;
    const size_t first = sequences_window_start(sequences, n_tokens) / PAGE_TOKENS;
    const size_t end = min_size(divide_up(n_tokens, PAGE_TOKENS), first + limits->n_ring_pages);
    for (size_t i = first; i < end; i++)
        BUFFER_PUSH(copies, struct page_copy,
                    limits->n_pages + ring_page(limits, (size_t)(donor - sequences->all), i),
                    limits->n_pages + ring_page(limits, (size_t)(sequence - sequences->all), i));
    sequence->n_overwritten = max_size(donor->n_overwritten, first * PAGE_TOKENS);
}

void sharing_take_rest(struct sequences *sequences, struct sequence *sequence,
                       struct buffer *copies) {
    size_t n_tokens;
    const struct sequence *donor = find_donor(sequences, sequence, &n_tokens);
    if (!donor)
        return;
    if (sequences->limits.n_ring_pages) {
        copy_ring(sequences, sequence, donor, n_tokens, copies);
        take_pages(sequences, sequence, donor, n_tokens);
    }
    const size_t index = sequence->n_sent / PAGE_TOKENS;
    if (sequence->n_sent == n_tokens)
        return;
    BUFFER_PUSH(copies, struct page_copy, *sequence_page(donor, index),
                *sequence_page(sequence, index));
    skip_to(sequence, min_size(n_tokens, (index + 1) * PAGE_TOKENS));
}
