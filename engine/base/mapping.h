/* A whole file, mapped read-only. `{0}` is an empty one. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <time.h>

#include "engine/base/error.h"

struct mapping {
    const uint8_t *data; /* NULL for an empty file */
    size_t size;
    int descriptor;                          /* open for as long as `data` is mapped */
    struct timespec modified_at, changed_at; /* the file's mtime and ctime, when it was opened */
};

/* Refuses folders, pipes and devices without waiting on them. Messages do not name the file. */
MUST_CHECK bool mapping_open(struct mapping *mapping, const char *path, struct error *err);
void mapping_close(struct mapping *mapping);

/* Takes a part of the file out of the resident set, with what reading it brought in around it. */
void mapping_release(const struct mapping *mapping, const uint8_t *start, size_t bytes);

/* Another program may write to the file, or cut it short, after which reading `data` past its new
 * end raises SIGBUS. Whoever keeps a mapping for long copies from it, and asks this afterwards. */
enum mapping_state {
    MAPPING_INTACT,
    MAPPING_TOUCHED, /* renamed, unlinked or given another mode; or rewritten with its old mtime */
    MAPPING_MODIFIED,
};
enum mapping_state mapping_state(const struct mapping *mapping);

/* Copies a part of the file without making it resident. False if it cannot all be read. */
MUST_CHECK bool mapping_copy(const struct mapping *mapping, const uint8_t *start, size_t bytes,
                             void *out);
