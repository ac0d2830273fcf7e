/* The bytes of one saved block. They never change once the store has them, and any thread may hold
 * them. */
#pragma once

#include <stdatomic.h>
#include <stdlib.h>

struct record {
    atomic_uint n_holders;
    size_t size;
    char bytes[];
};

/* With one holder, and unset bytes. NULL without memory. */
static inline struct record *record_allocate(size_t size) {
    struct record *record = malloc(sizeof *record + size);
    if (record) {
        atomic_init(&record->n_holders, 1);
        record->size = size;
    }
    return record;
}

static inline struct record *record_hold(struct record *record) {
    record->n_holders++;
    return record;
}

/* Accepts NULL. */
static inline void record_release(struct record *record) {
    if (record && --record->n_holders == 0)
        free(record);
}
