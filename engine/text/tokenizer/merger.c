#include "engine/text/tokenizer/merger.h"

#include "kernels/numbers.h"

#define NO_PAIR UINT64_MAX

/* A list over the characters. One more entry, past the last, marks the end of the text. */
struct symbol {
    uint32_t start, previous, next;
};

/* Leaf `count + i` of the tournament holds `rank << 32 | i` for symbol i and its successor, and
 * each node above holds the lesser of its two children. So node 1 names the next merge. Unlike a
 * heap, it has no stale entries, and neighbouring merges touch the same few cache lines. */
struct run {
    const struct merger *merger;
    const char *text;
    struct symbol *symbols;
    uint64_t *tournament;
    size_t count;
};

size_t merger_character_size(const char *text, size_t size) {
    const unsigned char lead = (unsigned char)text[0];
    return min_size(size, (size_t)1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0));
}

static uint64_t pair_at(const struct run *run, size_t index) {
    const struct symbol *left = &run->symbols[index], *right = &run->symbols[left->next];
    if (left->next == run->count)
        return NO_PAIR;
    const uint32_t rank =
        run->merger->rank(run->merger->context, run->text + left->start, right->start - left->start,
                          run->symbols[right->next].start - right->start);
    return rank == MERGER_NO_RANK ? NO_PAIR : (uint64_t)rank << 32 | index;
}

static uint64_t lesser(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static void set_pair(const struct run *run, size_t index, uint64_t pair) {
    for (size_t node = run->count + index; node > 0 && run->tournament[node] != pair; node /= 2) {
        run->tournament[node] = pair;
        pair = lesser(pair, run->tournament[node ^ 1]);
    }
}

static bool start_run(struct run *run, struct merger *merger, size_t size) {
    for (size_t at = 0; at < size; at += merger_character_size(run->text + at, size - at))
        run->count++;
    buffer_truncate(&merger->symbols, 0);
    buffer_truncate(&merger->tournament, 0);
    run->symbols = buffer_extend(&merger->symbols, (run->count + 1) * sizeof *run->symbols);
    run->tournament = buffer_extend(&merger->tournament, 2 * run->count * sizeof *run->tournament);
    if (!run->symbols || !run->tournament)
        return false;

    uint32_t at = 0;
    for (uint32_t i = 0; i < run->count; i++) {
        run->symbols[i] = (struct symbol){at, i - 1, i + 1};
        at += (uint32_t)merger_character_size(run->text + at, size - at);
    }
    run->symbols[run->count] = (struct symbol){.start = at};
    run->tournament[0] = NO_PAIR;
    for (size_t i = 0; i < run->count; i++)
        run->tournament[run->count + i] = pair_at(run, i);
    for (size_t node = run->count - 1; node > 0; node--)
        run->tournament[node] = lesser(run->tournament[2 * node], run->tournament[2 * node + 1]);
    return true;
}

static void join(const struct run *run, uint32_t index) {
    struct symbol *left = &run->symbols[index];
    set_pair(run, left->next, NO_PAIR);
    left->next = run->symbols[left->next].next;
    run->symbols[left->next].previous = index;
    if (index > 0)
        set_pair(run, left->previous, pair_at(run, left->previous));
    set_pair(run, index, pair_at(run, index));
}

bool merger_run(struct merger *merger, const char *text, size_t size, struct error *err) {
    struct run run = {.merger = merger, .text = text};
    if (size == 0)
        return true;
    if (!start_run(&run, merger, size))
        return fail_no_memory(err);
    while (run.tournament[1] != NO_PAIR)
        join(&run, (uint32_t)run.tournament[1]);
    for (size_t i = 0; i < run.count; i = run.symbols[i].next) {
        const uint32_t start = run.symbols[i].start, end = run.symbols[run.symbols[i].next].start;
        if (!merger->emit(merger->context, text + start, end - start, err))
            return false;
    }
    return true;
}

void merger_free(struct merger *merger) {
    buffer_free(&merger->symbols);
    buffer_free(&merger->tournament);
}
