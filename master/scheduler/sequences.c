#include "master/scheduler/sequences.h"

#include <stdlib.h>

#include "engine/base/numbers.h"

bool sequences_init(struct sequences *sequences, const struct segment_limits *limits,
                    struct error *err) {
    *sequences =
        (struct sequences){.all = calloc(limits->n_sequences, sizeof *sequences->all),
                           .free_pages = malloc(MAX_PAGES * sizeof *sequences->free_pages)};
    if (!sequences->all || !sequences->free_pages)
        return fail_no_memory(err);
    sequences->count = limits->n_sequences;
    sequences_restart(sequences, limits->n_pages);
    return true;
}

void sequences_restart(struct sequences *sequences, uint32_t n_pages) {
    for (struct sequence *sequence = sequences->all; sequence < sequences->all + sequences->count;
         sequence++) {
        sequences_cut(sequences, sequence, 0);
        sequence->awaited_step = sequence->first_output = 0;
        if (sequence->request)
            sequence->request->n_reused = 0;
    }
    for (sequences->n_free_pages = 0; n_pages-- > 0;)
        sequences->free_pages[sequences->n_free_pages++] = n_pages;
}

void sequences_clear(struct sequences *sequences) {
    for (size_t i = 0; i < sequences->count; i++) {
        buffer_free(&sequences->all[i].tokens);
        buffer_free(&sequences->all[i].pages);
    }
    free(sequences->all);
    free(sequences->free_pages);
    *sequences = (struct sequences){0};
}

static size_t n_pages_of(const struct sequence *sequence) {
    return BUFFER_COUNT(&sequence->pages, uint32_t);
}

void sequences_cut(struct sequences *sequences, struct sequence *sequence, size_t n_tokens) {
    const size_t n_kept = min_size(divide_up(n_tokens, PAGE_TOKENS), n_pages_of(sequence));
    for (size_t i = n_pages_of(sequence); i-- > n_kept;)
        sequences->free_pages[sequences->n_free_pages++] =
            BUFFER_ITEMS(&sequence->pages, uint32_t)[i];
    buffer_truncate(&sequence->pages, n_kept * sizeof(uint32_t));
    sequence->n_sent = min_size(sequence->n_sent, n_tokens);
    sequence->n_announced = min_size(sequence->n_announced, n_kept);
}

static size_t reusable_tokens(const struct sequence *sequence, const struct request *request) {
    const int32_t *cached = BUFFER_ITEMS(&sequence->tokens, int32_t);
    size_t n = 0;
    while (n < sequence->n_sent && n < request_first_output(request) &&
           cached[n] == request->prompt[n])
        n++;
    return n;
}

/* The longest match, unless most of that cache would be lost for it; else the one least in use. */
static struct sequence *choose_idle(struct sequences *sequences, const struct request *request) {
    struct sequence *stalest = NULL, *closest = NULL;
    size_t longest = 0;
    for (struct sequence *sequence = sequences->all; sequence < sequences->all + sequences->count;
         sequence++) {
        if (sequence->request)
            continue;
        const size_t n = reusable_tokens(sequence, request);
        if (n > longest && 2 * n >= sequence->n_sent) {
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
    request->n_reused = reusable_tokens(sequence, request);
    sequences_cut(sequences, sequence, request->n_reused);
    buffer_truncate(&sequence->tokens, 0);
    buffer_append(&sequence->tokens, request->prompt, request->n_prompt * sizeof *request->prompt);
    sequence->request = request;
    sequence->turn = ++sequences->n_turns;
    return sequence;
}

void sequences_stop(struct sequences *sequences, struct sequence *sequence) {
    sequences_cut(sequences, sequence, sequence->n_sent);
    sequence->request = NULL;
    sequence->awaited_step = sequence->first_output = 0;
    sequence->turn = ++sequences->n_turns;
}

static bool yields_to(const struct sequence *holder, const struct sequence *asker) {
    return n_pages_of(holder) > 0 && (!holder->request || holder->turn > asker->turn);
}

static bool yields_before(const struct sequence *a, const struct sequence *b) {
    if (!a->request != !b->request)
        return !a->request;
    return a->request ? a->turn > b->turn : a->turn < b->turn;
}

/* Returns NULL unless the sequences that must yield have `n_needed` pages between them. */
static struct sequence *choose_victim(struct sequences *sequences, const struct sequence *asker,
                                      size_t n_needed) {
    struct sequence *victim = NULL;
    size_t n_pages = 0;
    for (struct sequence *other = sequences->all; other < sequences->all + sequences->count;
         other++)
        if (yields_to(other, asker)) {
            n_pages += n_pages_of(other);
            victim = !victim || yields_before(other, victim) ? other : victim;
        }
    return n_pages >= n_needed ? victim : NULL;
}

void sequences_reserve(struct sequences *sequences, struct sequence *sequence) {
    const size_t n_missing =
        divide_up(sequence_length(sequence), PAGE_TOKENS) - n_pages_of(sequence);
    while (sequences->n_free_pages < n_missing) {
        const size_t n_needed = n_missing - sequences->n_free_pages;
        struct sequence *victim = choose_victim(sequences, sequence, n_needed);
        if (!victim)
            return;
        sequences_cut(sequences, victim,
                      (n_pages_of(victim) - min_size(n_needed, n_pages_of(victim))) * PAGE_TOKENS);
    }
    for (size_t i = 0; i < n_missing; i++)
        BUFFER_PUSH(&sequence->pages, uint32_t, sequences->free_pages[--sequences->n_free_pages]);
}
