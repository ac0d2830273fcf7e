/* A whole file, mapped read-only. `{0}` is an empty one. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"

struct mapping {
    const uint8_t *data; /* NULL for an empty file */
    size_t size;
    int descriptor; /* open for as long as `data` is mapped */
};

/* Refuses folders, pipes and devices without waiting on them. Messages do not name the file. */
MUST_CHECK bool mapping_open(struct mapping *mapping, const char *path, struct error *err);
void mapping_close(struct mapping *mapping);

/* Takes a part of the file out of the resident set, with what reading it brought in around it. */
void mapping_release(const struct mapping *mapping, const uint8_t *start, size_t bytes);

/* Copies a part of the file without making it resident. */
void mapping_copy(const struct mapping *mapping, const uint8_t *start, size_t bytes, void *out);
