#include "master/scheduler/sequences.h"

#include <stdlib.h>
#include <string.h>

bool sequences_init(struct sequences *sequences, const struct segment_limits *limits,
                    const struct model_info *model, struct error *err) {
    *sequences = (struct sequences){.all = calloc(limits->n_sequences, sizeof *sequences->all),
                                    .free_pages = malloc(MAX_PAGES * sizeof *sequences->free_pages),
                                    .n_holders = calloc(MAX_PAGES, sizeof *sequences->n_holders)};
    if (!sequences->all || !sequences->free_pages || !sequences->n_holders)
        return fail_no_memory(err);
    sequences->count = limits->n_sequences;
    sequences->model = model;
    sequences_restart(sequences, limits);
    return true;
}

void sequences_restart(struct sequences *sequences, const struct segment_limits *limits) {
    sequences->limits = *limits;
    buffer_free(&sequences->copies);
    for (struct sequence *sequence = sequences->all; sequence < sequences->all + sequences->count;
         sequence++) {
        sequences_cut(sequences, sequence, 0);
        sequence->awaited_step = sequence->first_output = 0;
        if (sequence->request)
            sequence->request->n_reused = 0;
    }
    sequences->n_free_pages = 0;
    for (uint32_t page = limits->n_pages; page-- > 0;)
        sequences->free_pages[sequences->n_free_pages++] = page;
}

void sequences_clear(struct sequences *sequences) {
    for (size_t i = 0; i < sequences->count; i++) {
        buffer_free(&sequences->all[i].tokens);
        buffer_free(&sequences->all[i].pages);
    }
    buffer_free(&sequences->copies);
    free(sequences->all);
    free(sequences->free_pages);
    free(sequences->n_holders);
    *sequences = (struct sequences){0};
}

static void release_page(struct sequences *sequences, uint32_t page) {
    if (--sequences->n_holders[page] == 0)
        sequences->free_pages[sequences->n_free_pages++] = page;
}

void sequences_note_sent(const struct sequences *sequences, struct sequence *sequence) {
    const size_t n_in_ring = (size_t)sequences->limits.n_ring_pages * PAGE_TOKENS;
    if (n_in_ring && sequence->n_sent > n_in_ring + sequence->n_overwritten)
        sequence->n_overwritten = sequence->n_sent - n_in_ring;
}

void sequences_cut(struct sequences *sequences, struct sequence *sequence, size_t n_tokens) {
    if (n_tokens < sequence->n_sent &&
        sequences->n_holders[*sequence_page(sequence, n_tokens / PAGE_TOKENS)] > 1)
        n_tokens -= n_tokens % PAGE_TOKENS;
    if (!sequences_can_return(sequences, sequence, n_tokens))
        n_tokens = sequence->n_overwritten = 0;
    const size_t n_kept = min_size(divide_up(n_tokens, PAGE_TOKENS), sequence_n_pages(sequence));
    for (size_t i = sequence_n_pages(sequence); i-- > n_kept;)
        release_page(sequences, *sequence_page(sequence, i));
    buffer_truncate(&sequence->pages, n_kept * sizeof(uint32_t));
    sequence->n_sent = min_size(sequence->n_sent, n_tokens);
    sequence->n_stored = min_size(sequence->n_stored, n_tokens);
    sequence->n_announced = min_size(sequence->n_announced, n_kept);
}

void sequences_share_page(struct sequences *sequences, struct sequence *sequence, size_t index,
                          uint32_t page) {
    const bool is_new = index == sequence_n_pages(sequence);
    if (is_new && !buffer_extend(&sequence->pages, sizeof page))
        return;
    sequences->n_holders[page]++;
    if (!is_new)
        release_page(sequences, *sequence_page(sequence, index));
    *sequence_page(sequence, index) = page;
    sequence->n_announced = min_size(sequence->n_announced, index);
}

size_t tokens_in_common(const int32_t *a, const int32_t *b, size_t most) {
    size_t n = 0;
    while (n + PAGE_TOKENS <= most && memcmp(a + n, b + n, PAGE_TOKENS * sizeof *a) == 0)
        n += PAGE_TOKENS;
    while (n < most && a[n] == b[n])
        n++;
    return n;
}

static struct cache_key key_for(const struct sequences *sequences, const struct request *request,
                                size_t n_tokens) {
    return (struct cache_key){.owner = request->cache_owner,
                              .is_long = n_tokens > sequences->model->longest_short_sequence};
}

static size_t reusable_tokens(const struct sequences *sequences, const struct sequence *sequence,
                              const struct request *request) {
    if (request->ignores_cache ||
        !cache_keys_match(sequence->key, key_for(sequences, request, request->n_prompt)))
        return 0;
    const size_t most = min_size(sequence->n_sent, request_first_output(request));
    const size_t n =
        tokens_in_common(BUFFER_ITEMS(&sequence->tokens, int32_t), request->prompt, most);
    return sequences_can_return(sequences, sequence, n) ? n : 0;
}

/* The longest match that loses hardly any of its cache; else the one least in use. */
static struct sequence *choose_idle(struct sequences *sequences, const struct request *request) {
    struct sequence *stalest = NULL, *closest = NULL;
    size_t longest = 0;
    for (struct sequence *sequence = sequences->all; sequence < sequences->all + sequences->count;
         sequence++) {
        if (sequence->request)
            continue;
        const size_t n = reusable_tokens(sequences, sequence, request);
        if (n > longest && 2 * n >= sequence->n_sent && n + PAGE_TOKENS > sequence->n_sent) {
            closest = sequence;
            longest = n;
        }
        if (!stalest || sequence->turn < stalest->turn)
            stalest = sequence;
    }
    return closest ? closest : stalest;
}

struct sequence *sequences_start(struct sequences *sequences, struct request *request) {
    struct sequence *sequence = choose_idle(sequences, request);
    if (!sequence)
        return NULL;
    sequences_cut(sequences, sequence, reusable_tokens(sequences, sequence, request));
    request->n_reused = sequence->n_sent;
    sequence->key = key_for(sequences, request, request->n_prompt);
    sequence->is_pooling = request->n_pooled > 0;
    buffer_truncate(&sequence->tokens, 0);
    buffer_append(&sequence->tokens, request->prompt, request->n_prompt * sizeof *request->prompt);
    sequence->request = request;
    sequence->turn = ++sequences->n_turns;
    return sequence;
}

void sequences_append(struct sequences *sequences, struct sequence *sequence, int32_t token) {
    BUFFER_PUSH(&sequence->tokens, int32_t, token);
    const struct cache_key key = key_for(sequences, sequence->request, sequence_length(sequence));
    if (!cache_keys_match(key, sequence->key))
        sequences_cut(sequences, sequence, 0);
    sequence->key = key;
}

void sequences_stop(struct sequences *sequences, struct sequence *sequence) {
    sequences_cut(sequences, sequence, sequence->n_sent);
    sequence->request = NULL;
    sequence->awaited_step = sequence->first_output = 0;
    /* An embedded text hardly ever goes on, so a batch of them must not push out the chats. */
    sequence->turn = sequence->is_pooling ? 0 : ++sequences->n_turns;
}

static bool yields_to(const struct sequence *holder, const struct sequence *asker) {
    return sequence_n_pages(holder) > 0 && (!holder->request || holder->turn > asker->turn);
}

static bool yields_before(const struct sequence *a, const struct sequence *b) {
    if (!a->request != !b->request)
        return !a->request;
    return a->request ? a->turn > b->turn : a->turn < b->turn;
}

static struct sequence *choose_victim(struct sequences *sequences, const struct sequence *asker) {
    struct sequence *victim = NULL;
    for (struct sequence *other = sequences->all; other < sequences->all + sequences->count;
         other++)
        if (yields_to(other, asker) && (!victim || yields_before(other, victim)))
            victim = other;
    return victim;
}

/* Changes the count of holders of all pages of the sequences that must yield. Returns how many
 * pages that has left without one. */
static size_t count_holders(struct sequences *sequences, const struct sequence *asker, int change) {
    size_t n_unheld = 0;
    for (const struct sequence *other = sequences->all; other < sequences->all + sequences->count;
         other++)
        for (size_t i = 0; yields_to(other, asker) && i < sequence_n_pages(other); i++) {
            uint16_t *n_holders = &sequences->n_holders[*sequence_page(other, i)];
            *n_holders = (uint16_t)(*n_holders + change);
            n_unheld += *n_holders == 0;
        }
    return n_unheld;
}

void sequences_reserve(struct sequences *sequences, struct sequence *sequence) {
    const size_t n_pages = divide_up(sequence_length(sequence), PAGE_TOKENS);
    const size_t n_missing = n_pages - sequence_n_pages(sequence);
    if (sequences->n_free_pages < n_missing) {
        const size_t n_obtainable = count_holders(sequences, sequence, -1);
        count_holders(sequences, sequence, 1);
        if (sequences->n_free_pages + n_obtainable < n_missing)
            return;
    }
    while (sequences->n_free_pages < n_missing) {
        struct sequence *victim = choose_victim(sequences, sequence);
        for (size_t n = sequence_n_pages(victim); n-- > 0 && sequences->n_free_pages < n_missing;)
            sequences_cut(sequences, victim, n * PAGE_TOKENS);
    }
    for (size_t i = n_pages - n_missing; i < n_pages && !sequence->pages.failed; i++)
        sequences_share_page(sequences, sequence, i,
                             sequences->free_pages[--sequences->n_free_pages]);
}
