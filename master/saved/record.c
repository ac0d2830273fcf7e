#include "master/saved/record.h"

#include <stdlib.h>

struct record *record_allocate(size_t size) {
    struct record *record = malloc(sizeof *record + size);
    if (record) {
        atomic_init(&record->n_holders, 1);
        record->size = size;
    }
    return record;
}

struct record *record_hold(struct record *record) {
    record->n_holders++;
    return record;
}

void record_release(struct record *record) {
    if (record && --record->n_holders == 0)
        free(record);
}
