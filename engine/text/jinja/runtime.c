#include "engine/text/jinja/runtime.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/units.h"

enum {
    MAX_DEPTH = 800,
    BASE_BYTES = 256 << 20,
    BASE_WORK = 400 * 1000 * 1000,
    BYTES_PER_INPUT_BYTE = 16,
    WORK_PER_INPUT_BYTE = 64,
    WORK_PER_LEVEL = 16,
    CHUNK_BYTES = 64 << 10,
};

struct chunk {
    struct chunk *next;
    uint64_t words[];
};

bool runtime_run(struct runtime *rt, runtime_job *job, void *context, struct error *err) {
    rt->err = err;
    rt->max_bytes = BASE_BYTES;
    rt->max_work = BASE_WORK;
    if (setjmp(rt->escape))
        return false;
    job(rt, context);
    return true;
}

void runtime_free(struct runtime *rt) {
    while (rt->chunks) {
        struct chunk *next = rt->chunks->next;
        free(rt->chunks);
        rt->chunks = next;
    }
}

void runtime_scale_limits(struct runtime *rt) {
    rt->max_bytes += rt->used_bytes * BYTES_PER_INPUT_BYTE;
    rt->max_work += (uint64_t)rt->used_bytes * WORK_PER_INPUT_BYTE;
}

void runtime_raise(struct runtime *rt, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(rt->err->message, sizeof rt->err->message, format, arguments);
    va_end(arguments);
    if (rt->line)
        error_prefix(rt->err, "line %u", rt->line);
    longjmp(rt->escape, 1);
}

void runtime_enter(struct runtime *rt) {
    runtime_spend(rt, WORK_PER_LEVEL);
    if (++rt->depth > MAX_DEPTH)
        runtime_raise(rt, "the template nests or recurses more than %d levels deep", MAX_DEPTH);
}

static void *add_chunk(struct runtime *rt, size_t bytes) {
    struct chunk *chunk = malloc(sizeof *chunk + bytes);
    if (!chunk)
        runtime_raise(rt, "out of memory");
    chunk->next = rt->chunks;
    rt->chunks = chunk;
    return chunk->words;
}

void *runtime_allocate(struct runtime *rt, size_t count, size_t item_bytes) {
    size_t bytes;
    if (!checked_multiply(count, item_bytes, &bytes) || bytes > rt->max_bytes ||
        rt->used_bytes + bytes > rt->max_bytes)
        runtime_raise(rt, "the template needs more than %s of memory",
                      units_size(rt->max_bytes).text);
    bytes = round_up(max_size(bytes, 1), sizeof(uint64_t));
    rt->used_bytes += bytes;
    if (bytes > CHUNK_BYTES / 16)
        return add_chunk(rt, bytes);
    if (bytes > rt->free_bytes) {
        rt->free_start = add_chunk(rt, CHUNK_BYTES);
        rt->free_bytes = CHUNK_BYTES;
    }
    rt->free_bytes -= bytes;
    return rt->free_start + rt->free_bytes;
}

void *runtime_copy(struct runtime *rt, const void *bytes, size_t size) {
    return memcpy(runtime_allocate(rt, 1, size), bytes, size);
}

void *vector_extend(struct runtime *rt, struct vector *vector, size_t count, size_t item_bytes) {
    if (!vector->items || count > vector->capacity - vector->size) {
        size_t needed;
        if (!checked_add(vector->size, count, &needed))
            needed = SIZE_MAX;
        const size_t capacity = max_size(needed, 2 * vector->capacity);
        void *items = runtime_allocate(rt, capacity, item_bytes);
        if (vector->items)
            memcpy(items, vector->items, vector->size * item_bytes);
        vector->items = items;
        vector->capacity = capacity;
    }
    vector->size += count;
    return (char *)vector->items + (vector->size - count) * item_bytes;
}

void vector_append(struct runtime *rt, struct vector *vector, const void *items, size_t count,
                   size_t item_bytes) {
    if (count)
        memcpy(vector_extend(rt, vector, count, item_bytes), items, count * item_bytes);
}
