/* Paged state: keys and values, in a pool of pages that all sequences draw on.
 *
 * A sequence has a table of pages, and can resume at any position. A fork shares the donor's pages,
 * so each page counts its holders. Nobody writes to a page that another holds: a sequence that goes
 * on from the middle of one first gets a copy of its own.
 *
 * A sequence reserves pages for all its tokens or for none, so two cannot block each other. When
 * the pool runs out, idle sequences give up their last pages: first those that nobody else holds,
 * and of those the stalest. Then the newest requests do, and compute them again later. The oldest
 * can thus always have the whole pool. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "master/scheduler/state_kinds.h"

struct page_pool {
    size_t n_pages, n_free;
    uint32_t free[MAX_PAGES];
    uint16_t n_holders[MAX_PAGES];
};

struct page_pool *page_pool_new(void) {
    return calloc(1, sizeof(struct page_pool));
}

void page_pool_reset(struct page_pool *pool, uint32_t n_pages) {
    assert(pool->n_free == pool->n_pages && n_pages <= MAX_PAGES);
    pool->n_pages = pool->n_free = n_pages;
    for (uint32_t i = 0; i < n_pages; i++)
        pool->free[i] = n_pages - 1 - i;
}

static size_t n_pages_of(const struct sequence *sequence) {
    return BUFFER_COUNT(&sequence->pages, uint32_t);
}

static uint32_t *page_at(const struct sequence *sequence, size_t index) {
    assert(index < n_pages_of(sequence));
    return BUFFER_ITEMS(&sequence->pages, uint32_t) + index;
}

static void release_page(struct page_pool *pool, uint32_t page) {
    assert(pool->n_holders[page] > 0 && pool->n_free < pool->n_pages);
    if (--pool->n_holders[page] == 0)
        pool->free[pool->n_free++] = page;
}

/* Makes a page this entry of a sequence's table, or the next one. */
static bool set_page(struct page_pool *pool, struct sequence *sequence, size_t index,
                     uint32_t page) {
    const bool is_new = index == n_pages_of(sequence);
    if (is_new && !buffer_extend(&sequence->pages, sizeof page))
        return false;
    pool->n_holders[page]++;
    if (!is_new)
        release_page(pool, *page_at(sequence, index));
    *page_at(sequence, index) = page;
    sequence->n_announced = min_size(sequence->n_announced, index);
    return true;
}

static bool set_free_page(struct page_pool *pool, struct sequence *sequence, size_t index) {
    assert(pool->n_free > 0 && pool->n_holders[pool->free[pool->n_free - 1]] == 0);
    if (set_page(pool, sequence, index, pool->free[--pool->n_free]))
        return true;
    pool->n_free++;
    return false;
}

static void rewind_pages(struct sequences *sequences, struct sequence *sequence, size_t n_tokens) {
    const size_t n_kept = divide_up(n_tokens, PAGE_TOKENS);
    assert(n_kept <= n_pages_of(sequence));
    for (size_t i = n_pages_of(sequence); i-- > n_kept;)
        release_page(sequences->pages, *page_at(sequence, i));
    buffer_truncate(&sequence->pages, n_kept * sizeof(uint32_t));
    sequence->n_announced = min_size(sequence->n_announced, n_kept);
}

static bool fork_pages(struct sequences *sequences, struct sequence *sequence,
                       const struct sequence *donor, size_t n_tokens) {
    for (size_t i = sequence->n_sent / PAGE_TOKENS; i < divide_up(n_tokens, PAGE_TOKENS); i++)
        if (!set_page(sequences->pages, sequence, i, *page_at(donor, i)))
            return false;
    return true;
}

/* Whether its next row would go to a page that another holds. */
static bool is_next_page_shared(const struct page_pool *pool, const struct sequence *sequence) {
    return sequence->n_sent % PAGE_TOKENS &&
           pool->n_holders[*page_at(sequence, sequence->n_sent / PAGE_TOKENS)] > 1;
}

static bool needs_copy(const struct page_pool *pool, const struct sequence *sequence) {
    return sequence->n_sent < sequence_length(sequence) && is_next_page_shared(pool, sequence);
}

static size_t n_missing(const struct page_pool *pool, const struct sequence *sequence) {
    return divide_up(sequence_length(sequence), PAGE_TOKENS) - n_pages_of(sequence) +
           needs_copy(pool, sequence);
}

static bool yields_to(const struct sequence *holder, const struct sequence *asker) {
    return n_pages_of(holder) > 0 && (!holder->request || holder->turn > asker->turn);
}

static bool owns_last_page(const struct page_pool *pool, const struct sequence *sequence) {
    return n_pages_of(sequence) > 0 &&
           pool->n_holders[*page_at(sequence, n_pages_of(sequence) - 1)] == 1;
}

static bool yields_before(const struct page_pool *pool, const struct sequence *a,
                          const struct sequence *b) {
    if (!a->request != !b->request)
        return !a->request;
    if (!a->request && owns_last_page(pool, a) != owns_last_page(pool, b))
        return owns_last_page(pool, a);
    return a->request ? a->turn > b->turn : a->turn < b->turn;
}

static struct sequence *choose_victim(struct sequences *sequences, const struct sequence *asker) {
    struct sequence *victim = NULL;
    for (struct sequence *other = sequences->all; other < sequences->all + sequences->count;
         other++)
        if (yields_to(other, asker) && (!victim || yields_before(sequences->pages, other, victim)))
            victim = other;
    assert(victim);
    return victim;
}

/* Changes the count of holders of all pages of the sequences that must yield. Returns how many
 * pages that has left without one. */
static size_t count_holders(struct sequences *sequences, const struct sequence *asker, int change) {
    size_t n_unheld = 0;
    for (const struct sequence *other = sequences->all; other < sequences->all + sequences->count;
         other++)
        for (size_t i = 0; yields_to(other, asker) && i < n_pages_of(other); i++) {
            uint16_t *n_holders = &sequences->pages->n_holders[*page_at(other, i)];
            *n_holders = (uint16_t)(*n_holders + change);
            n_unheld += *n_holders == 0;
        }
    return n_unheld;
}

/* Frees the pages that a sequence lacks, if they can all be had. */
static bool make_room(struct sequences *sequences, const struct sequence *asker) {
    const struct page_pool *pool = sequences->pages;
    if (pool->n_free >= n_missing(pool, asker))
        return true;
    const size_t n_obtainable = count_holders(sequences, asker, -1);
    const bool is_enough = pool->n_free + n_obtainable >= n_missing(pool, asker);
    count_holders(sequences, asker, 1);
    for (struct sequence *victim = NULL; is_enough && pool->n_free < n_missing(pool, asker);) {
        if (!victim || !owns_last_page(pool, victim))
            victim = choose_victim(sequences, asker);
        sequences_rewind(sequences, victim, (n_pages_of(victim) - 1) * PAGE_TOKENS);
    }
    return is_enough;
}

static bool reserve_pages(struct sequences *sequences, struct sequence *sequence) {
    struct page_pool *pool = sequences->pages;
    while (needs_copy(pool, sequence) && !sequences_can_copy(sequences, 1))
        sequences_rewind(sequences, sequence, sequence->n_sent - sequence->n_sent % PAGE_TOKENS);
    if (!make_room(sequences, sequence))
        return false;
    if (needs_copy(pool, sequence)) {
        const size_t index = sequence->n_sent / PAGE_TOKENS;
        const uint32_t shared = *page_at(sequence, index);
        set_free_page(pool, sequence, index);
        sequence->n_intact = min_size(sequence->n_intact, index * PAGE_TOKENS);
        BUFFER_PUSH(&sequences->copies, struct page_copy, .kind = STATE_PAGED, .from = shared,
                    .to = *page_at(sequence, index));
    }
    while (n_pages_of(sequence) * PAGE_TOKENS < sequence_length(sequence))
        if (!set_free_page(pool, sequence, n_pages_of(sequence)))
            return false;
    return true;
}

/* Drafts copy no page, so a cancelled step of them announces only pages that are let go. */
static size_t paged_draft_room(const struct sequences *sequences, const struct sequence *sequence) {
    const struct page_pool *pool = sequences->pages;
    if (is_next_page_shared(pool, sequence))
        return 0;
    return (n_pages_of(sequence) + pool->n_free) * PAGE_TOKENS - sequence_length(sequence);
}

static void commit_pages(struct sequences *sequences, struct sequence *sequence, size_t n_tokens) {
    for (; sequence->n_announced * PAGE_TOKENS < n_tokens; sequence->n_announced++)
        BUFFER_PUSH(&sequences->changes, struct page_change,
                    .sequence = sequence_id(sequences, sequence),
                    .index = (uint32_t)sequence->n_announced,
                    .page = *page_at(sequence, sequence->n_announced));
}

static bool find_page(const struct sequences *sequences, const struct sequence *sequence,
                      size_t end, uint32_t *block) {
    (void)sequences;
    *block = *page_at(sequence, (end - 1) / PAGE_TOKENS);
    return true;
}

static void start_restoring_pages(struct sequences *sequences, struct sequence *sequence,
                                  const struct sequence *donor, size_t n_pages) {
    const size_t n_own = min_size(n_pages, sequence->n_sent / PAGE_TOKENS);
    rewind_pages(sequences, sequence, n_own * PAGE_TOKENS);
    for (size_t i = n_own; i < n_pages && !sequence->pages.failed; i++)
        set_page(sequences->pages, sequence, i, *page_at(donor, i));
}

/* It keeps the pages that it has reserved. */
static void end_restoring_pages(struct sequences *sequences, struct sequence *sequence,
                                size_t n_tokens) {
    (void)sequences, (void)sequence, (void)n_tokens;
    assert(n_tokens <= n_pages_of(sequence) * PAGE_TOKENS);
}

struct pool_use sequences_pool_use(const struct sequences *sequences) {
    const struct page_pool *pool = sequences->pages;
    struct pool_use use = {.n_pages = pool->n_pages, .n_held = pool->n_pages - pool->n_free};
    uint64_t is_counted[MAX_PAGES / 64];
    memset(is_counted, 0, divide_up(pool->n_pages, 64) * sizeof *is_counted);
    for (const struct sequence *s = sequences->all; s < sequences->all + sequences->count; s++)
        for (size_t i = 0; s->request && i < n_pages_of(s); i++) {
            const uint32_t page = *page_at(s, i);
            use.n_running += !(is_counted[page / 64] >> page % 64 & 1);
            is_counted[page / 64] |= UINT64_C(1) << page % 64;
        }
    return use;
}

const struct state_ops paged_state = {
    .rewind = rewind_pages,
    .fork = fork_pages,
    .reserve = reserve_pages,
    .draft_room = paged_draft_room,
    .commit = commit_pages,
    .find_block = find_page,
    .start_restoring = start_restoring_pages,
    .end_restoring = end_restoring_pages,
};
