#include "master/scheduler/sequences.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "master/scheduler/retention.h"
#include "master/scheduler/state_kinds.h"

static const struct state_ops *const kinds[STATE_KIND_COUNT] = {
    [STATE_PAGED] = &paged_state,
    [STATE_RING] = &ring_state,
    [STATE_RECURRENT] = &recurrent_state,
};

static bool has_kind(const struct sequences *sequences, enum state_kind kind) {
    return limits_blocks(&sequences->limits, kind) > 0;
}

bool sequences_init(struct sequences *sequences, const struct segment_limits *limits,
                    const struct model_info *model, struct error *err) {
    *sequences = (struct sequences){.all = calloc(limits->n_sequences, sizeof *sequences->all),
                                    .model = model,
                                    .pages = page_pool_new(),
                                    .slots = slot_pool_new()};
    if (!sequences->all || !sequences->pages || !sequences->slots)
        return fail_no_memory(err);
    sequences->count = limits->n_sequences;
    sequences_restart(sequences, limits);
    return true;
}

static void free_step(struct sequences *sequences) {
    buffer_free(&sequences->changes);
    buffer_free(&sequences->copies);
    buffer_free(&sequences->runs);
}

void sequences_restart(struct sequences *sequences, const struct segment_limits *limits) {
    for (struct sequence *sequence = sequences->all; sequence < sequences->all + sequences->count;
         sequence++) {
        sequences_rewind(sequences, sequence, 0);
        sequence->awaited_step = sequence->first_step = 0;
        if (sequence->request)
            sequence->request->n_reused = 0;
    }
    free_step(sequences);
    sequences->n_steps++;
    sequences->limits = *limits;
    page_pool_reset(sequences->pages, limits->n_pages);
    slot_pool_reset(sequences->slots, limits);
}

void sequences_clear(struct sequences *sequences) {
    for (size_t i = 0; i < sequences->count; i++) {
        buffer_free(&sequences->all[i].tokens);
        buffer_free(&sequences->all[i].pages);
    }
    free_step(sequences);
    free(sequences->all);
    free(sequences->pages);
    free(sequences->slots);
    *sequences = (struct sequences){0};
}

/* Where one kind sends it, another may be unable to resume, so they are asked until they agree. */
size_t sequences_resume_point(const struct sequences *sequences, const struct sequence *sequence,
                              size_t n_tokens) {
    if (sequences->model->is_encoder)
        return 0; /* its state is only of use within a step */
    size_t point = min_size(n_tokens, sequence->n_sent);
    do {
        n_tokens = point;
        for (enum state_kind kind = 0; kind < STATE_KIND_COUNT; kind++)
            if (has_kind(sequences, kind) && kinds[kind]->resume_point)
                point = kinds[kind]->resume_point(sequences, sequence, point);
    } while (point < n_tokens);
    return point;
}

bool sequences_may_lose(const struct sequences *sequences, const struct sequence *sequence,
                        size_t point) {
    for (enum state_kind kind = 0; kind < STATE_KIND_COUNT; kind++)
        if (has_kind(sequences, kind) && kinds[kind]->may_lose &&
            kinds[kind]->may_lose(sequences, sequence, point))
            return true;
    return false;
}

/* `n_reused` is of the prompt, so it stands once that has given its first result. */
static void move_to(struct sequence *sequence, size_t n_tokens) {
    struct request *request = sequence->request;
    if (request && request->n_generated == 0) {
        const size_t n_skipped = n_tokens - min_size(n_tokens, sequence->n_sent);
        request->n_reused = min_size(request->n_reused + n_skipped, n_tokens);
    }
    sequence->n_sent = n_tokens;
}

void sequences_rewind(struct sequences *sequences, struct sequence *sequence, size_t n_tokens) {
    n_tokens =
        sequences_resume_point(sequences, sequence, min_size(n_tokens, sequence_n_known(sequence)));
    for (enum state_kind kind = 0; kind < STATE_KIND_COUNT; kind++)
        if (has_kind(sequences, kind))
            kinds[kind]->rewind(sequences, sequence, n_tokens);
    buffer_truncate(&sequence->tokens, sequence_n_known(sequence) * sizeof(int32_t));
    sequence->n_drafts = 0;
    sequence->n_intact = min_size(sequence->n_intact, n_tokens);
    move_to(sequence, n_tokens);
}

void sequences_fork(struct sequences *sequences, struct sequence *sequence,
                    const struct sequence *donor, size_t n_tokens) {
    assert(n_tokens > sequence->n_sent && cache_keys_match(sequence->key, donor->key));
    assert(sequences_resume_point(sequences, donor, n_tokens) == n_tokens);
    if (!sequences_can_copy(sequences, sequences->limits.n_ring_pages))
        return;
    sequence->n_intact =
        min_size(sequence->n_intact, sequence->n_sent - sequence->n_sent % PAGE_TOKENS);
    for (enum state_kind kind = 0; kind < STATE_KIND_COUNT; kind++)
        if (has_kind(sequences, kind) && !kinds[kind]->fork(sequences, sequence, donor, n_tokens))
            return;
    move_to(sequence, n_tokens);
}

size_t sequences_lasting_point(const struct sequences *sequences, const struct sequence *sequence,
                               size_t n_tokens) {
    return has_kind(sequences, STATE_RECURRENT) ? slots_latest_kept(sequence, n_tokens)
                                                : n_tokens - n_tokens % PAGE_TOKENS;
}

bool sequences_find_block(const struct sequences *sequences, const struct sequence *sequence,
                          enum state_kind kind, size_t end, uint32_t *block) {
    assert(has_kind(sequences, kind));
    return kinds[kind]->find_block(sequences, sequence, end, block);
}

void sequences_start_restoring(struct sequences *sequences, struct sequence *sequence,
                               const struct sequence *donor, size_t n_pages) {
    assert(sequence->request && sequence->n_drafts == 0 && !sequence->awaited_step);
    assert(n_pages * PAGE_TOKENS <= donor->n_sent && cache_keys_match(sequence->key, donor->key));
    for (enum state_kind kind = 0; kind < STATE_KIND_COUNT; kind++)
        if (has_kind(sequences, kind))
            kinds[kind]->start_restoring(sequences, sequence, donor, n_pages);
    sequence->n_intact = 0;
    move_to(sequence, 0);
}

void sequences_end_restoring(struct sequences *sequences, struct sequence *sequence,
                             size_t n_tokens) {
    assert(sequence->n_sent == 0 && n_tokens < sequence_length(sequence));
    if (n_tokens == 0)
        sequences_rewind(sequences, sequence, 0);
    for (enum state_kind kind = 0; n_tokens > 0 && kind < STATE_KIND_COUNT; kind++)
        if (has_kind(sequences, kind))
            kinds[kind]->end_restoring(sequences, sequence, n_tokens);
    move_to(sequence, n_tokens);
}

bool sequences_reserve(struct sequences *sequences, struct sequence *sequence) {
    for (enum state_kind kind = 0; kind < STATE_KIND_COUNT; kind++)
        if (has_kind(sequences, kind) && kinds[kind]->reserve &&
            !kinds[kind]->reserve(sequences, sequence))
            return false;
    return true;
}

void sequences_commit(struct sequences *sequences, struct sequence *sequence, size_t n_tokens) {
    assert(sequence->is_ready);
    assert(n_tokens > sequence->n_sent && n_tokens <= sequence_length(sequence));
    assert(sequence->n_drafts == 0 || n_tokens == sequence_length(sequence));
    for (enum state_kind kind = 0; kind < STATE_KIND_COUNT; kind++)
        if (has_kind(sequences, kind))
            kinds[kind]->commit(sequences, sequence, n_tokens);
    sequence->n_sent = n_tokens;
    sequence->is_ready = false;
}

bool sequences_can_copy(const struct sequences *sequences, size_t n_pages) {
    return BUFFER_COUNT(&sequences->copies, struct page_copy) + n_pages <=
           sequences->count + 2 * (size_t)limits_blocks(&sequences->limits, STATE_RING);
}

void sequences_end_step(struct sequences *sequences) {
    buffer_truncate(&sequences->changes, 0);
    buffer_truncate(&sequences->copies, 0);
    buffer_truncate(&sequences->runs, 0);
    sequences->n_steps++;
}

size_t tokens_in_common(const int32_t *a, const int32_t *b, size_t most) {
    size_t n = 0;
    while (n + PAGE_TOKENS <= most && memcmp(a + n, b + n, PAGE_TOKENS * sizeof *a) == 0)
        n += PAGE_TOKENS;
    while (n < most && a[n] == b[n])
        n++;
    return n;
}

struct cache_key sequences_key(const struct sequences *sequences, size_t owner, size_t n_tokens) {
    return (struct cache_key){.owner = owner,
                              .is_long = n_tokens > sequences->model->longest_short_sequence};
}

static struct cache_key key_for(const struct sequences *sequences, const struct request *request,
                                size_t n_tokens) {
    return sequences_key(sequences, request->cache_owner, n_tokens);
}

size_t sequences_n_matching(const struct sequences *sequences, const struct sequence *sequence,
                            const struct request *request) {
    if (request->ignores_cache ||
        !cache_keys_match(sequence->key, key_for(sequences, request, request->n_prompt)))
        return 0;
    return tokens_in_common(sequence_tokens(sequence), request->prompt,
                            min_size(sequence_length(sequence), request->first_output));
}

struct sequence *sequences_start(struct sequences *sequences, struct request *request) {
    struct sequence *sequence = retention_choose(sequences, request);
    if (!sequence)
        return NULL;
    sequence->n_inherited = sequences_n_matching(sequences, sequence, request);
    sequences_rewind(sequences, sequence, sequence->n_inherited);
    request->n_reused = sequence->n_sent;
    sequence->key = key_for(sequences, request, request->n_prompt);
    sequence->n_prompt = request->n_prompt;
    buffer_truncate(&sequence->tokens, 0);
    buffer_append(&sequence->tokens, request->prompt, request->n_prompt * sizeof *request->prompt);
    sequence->request = request;
    sequence->turn = ++sequences->n_turns;
    return sequence;
}

void sequences_append(struct sequences *sequences, struct sequence *sequence, const int32_t *tokens,
                      size_t n_tokens) {
    assert(sequence->n_drafts == 0);
    buffer_append(&sequence->tokens, tokens, n_tokens * sizeof *tokens);
    const struct cache_key key = key_for(sequences, sequence->request, sequence_length(sequence));
    if (!cache_keys_match(key, sequence->key))
        sequences_rewind(sequences, sequence, 0);
    sequence->key = key;
}

/* A draft must not be the token that makes it long. */
size_t sequences_draft_room(const struct sequences *sequences, const struct sequence *sequence) {
    size_t room = sequence->key.is_long
                      ? SIZE_MAX
                      : sequences->model->longest_short_sequence - sequence_length(sequence);
    for (enum state_kind kind = 0; kind < STATE_KIND_COUNT; kind++)
        if (has_kind(sequences, kind))
            room = min_size(room, kinds[kind]->draft_room(sequences, sequence));
    return room;
}

void sequences_draft(struct sequences *sequences, struct sequence *sequence, int32_t token) {
    assert(!sequence_is_in_prompt(sequence) && sequences_draft_room(sequences, sequence) > 0);
    BUFFER_PUSH(&sequence->tokens, int32_t, token);
    sequence->n_drafts += !sequence->tokens.failed;
    sequence->is_ready = !sequence->tokens.failed && sequences_reserve(sequences, sequence);
}

void sequences_stop(struct sequences *sequences, struct sequence *sequence) {
    sequences_rewind(sequences, sequence, sequence->n_sent);
    for (enum state_kind kind = 0; kind < STATE_KIND_COUNT; kind++)
        if (has_kind(sequences, kind) && kinds[kind]->release)
            kinds[kind]->release(sequences, sequence);
    /* An embedded text hardly ever goes on, so a batch of them must not push out the chats. */
    sequence->turn = sequence->request->driver->extends_prompt ? ++sequences->n_turns : 0;
    sequence->request = NULL;
    sequence->awaited_step = sequence->first_step = 0;
    sequence->is_ready = sequence->is_held = false;
}
