/* Caches of plain rows, as OP_STORE fills them. */
#pragma once

#include "engine/exec/cpu/program.h"
#include "kernels/row_cache.h"

/* Of size 0 if there is no cache. */
static inline struct page_side cpu_row_side(const struct cpu_state *cache) {
    return cache ? (struct page_side){.format = format_get(cache->shape.formats.keys),
                                      .size = cache->shape.key_size}
                 : (struct page_side){0};
}

/* Row `number` of a sequence, which stands for the block of positions with that number. */
static inline void *cpu_cached_row(const struct cpu_program *program, const struct cpu_state *cache,
                                   size_t sequence, size_t number, size_t head) {
    const int shift = __builtin_ctz(cache->shape.ratio);
    const size_t last = ((number + 1) << shift) - 1;
    return cpu_page(program, cache, sequence, last / PAGE_TOKENS, head) +
           (last % PAGE_TOKENS >> shift) * cache->row_bytes;
}

struct row_run {
    size_t first, count;
};

/* cpu_cached_row for each of those numbers. */
static inline void cpu_list_rows(const struct cpu_program *program, const struct cpu_state *cache,
                                 size_t sequence, size_t head, struct row_run run,
                                 const void **out) {
    const char *row = NULL;
    for (size_t number = run.first; number < run.first + run.count; number++) {
        row = row && number * cache->shape.ratio % PAGE_TOKENS != 0
                  ? row + cache->row_bytes
                  : cpu_cached_row(program, cache, sequence, number, head);
        *out++ = row;
    }
}
