/* The bytes of one saved block. They never change once the store has them, and any thread may hold
 * them. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

struct record {
    atomic_uint n_holders;
    size_t size;
    char bytes[];
};

/* With one holder, and unset bytes. NULL without memory. */
struct record *record_allocate(size_t size);
struct record *record_hold(struct record *record);
void record_release(struct record *record); /* accepts NULL */
