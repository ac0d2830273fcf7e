/* How many replies each route has given with each status. Any thread may use it. */
#pragma once

#include <stdint.h>

#include "engine/base/buffer.h"

struct reply_count {
    const char *route; /* its path in the table, or "" for an unknown one */
    const char *model; /* optional */
    unsigned status;
    uint64_t count;
};

struct reply_counts *reply_counts_new(void); /* NULL if memory runs out */
void reply_counts_free(struct reply_counts *counts);

/* Both texts are the server's own, and outlive the counts. So no client can add rows at will. */
void reply_counts_add(struct reply_counts *counts, const char *route, unsigned status,
                      const char *model);
/* Appends a struct reply_count for each row. */
void reply_counts_copy(struct reply_counts *counts, struct buffer *rows);
