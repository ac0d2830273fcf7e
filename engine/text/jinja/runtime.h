/* What one compilation or rendering runs on: its memory, its limits and its way out on an error.
 *
 * The runtime owns every allocation, so an error simply jumps back to runtime_run: inside the
 * interpreter nothing is freed and no result needs checking. */
#pragma once

#include <setjmp.h>
#include <stdint.h>
#include <time.h>

#include "engine/base/error.h"
#include "kernels/numbers.h"

/* `{0}` is a fresh one. */
struct runtime {
    jmp_buf escape;
    struct error *err;
    struct chunk *chunks;
    char *free_start;
    size_t free_bytes;
    size_t used_bytes, max_bytes;
    uint64_t work, max_work;
    unsigned depth;
    unsigned line; /* of the template, for messages; 0 outside it */
    time_t now;
};

typedef void runtime_job(struct runtime *rt, void *context);

MUST_CHECK bool runtime_run(struct runtime *rt, runtime_job *job, void *context, struct error *err);
void runtime_free(struct runtime *rt);

/* Raises the limits in proportion to the memory in use, once that holds the template's input. */
void runtime_scale_limits(struct runtime *rt);

_Noreturn void runtime_raise(struct runtime *rt, const char *format, ...) PRINTF_LIKE(2);

/* A unit of work is about one character read. Whatever loops without allocating must pay. */
static inline void runtime_spend(struct runtime *rt, uint64_t work) {
    rt->work += work;
    if (rt->work > rt->max_work)
        runtime_raise(rt, "the template takes too many steps");
}

/* Every recursion goes between these two. */
void runtime_enter(struct runtime *rt);
static inline void runtime_leave(struct runtime *rt) {
    rt->depth--;
}

void *runtime_allocate(struct runtime *rt, size_t count, size_t item_bytes); /* not zeroed */
void *runtime_copy(struct runtime *rt, const void *bytes, size_t size);
#define RUNTIME_NEW(rt, type, ...) ((type *)runtime_copy(rt, &(type){__VA_ARGS__}, sizeof(type)))

/* A growing array; `{0}` is an empty one. Items that it held before growing stay readable. */
struct vector {
    void *items;
    size_t size, capacity;
};

/* Adds `count` unset items and returns them. */
void *vector_extend(struct runtime *rt, struct vector *vector, size_t count, size_t item_bytes);
void vector_append(struct runtime *rt, struct vector *vector, const void *items, size_t count,
                   size_t item_bytes);
