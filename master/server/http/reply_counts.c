#include "master/server/http/reply_counts.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct reply_counts {
    pthread_mutex_t lock;
    struct buffer rows;
};

struct reply_counts *reply_counts_new(void) {
    struct reply_counts *counts = malloc(sizeof *counts);
    if (counts)
        *counts = (struct reply_counts){.lock = PTHREAD_MUTEX_INITIALIZER};
    return counts;
}

void reply_counts_free(struct reply_counts *counts) {
    if (counts)
        buffer_free(&counts->rows);
    free(counts);
}

void reply_counts_add(struct reply_counts *counts, const char *route, unsigned status,
                      const char *model) {
    pthread_mutex_lock(&counts->lock);
    struct reply_count *rows = BUFFER_ITEMS(&counts->rows, struct reply_count);
    const size_t n_rows = BUFFER_COUNT(&counts->rows, struct reply_count);
    size_t i = 0;
    while (i < n_rows && (rows[i].status != status || rows[i].model != model ||
                          strcmp(rows[i].route, route) != 0))
        i++;
    if (i < n_rows)
        rows[i].count++;
    else
        BUFFER_PUSH(&counts->rows, struct reply_count, .route = route, .model = model,
                    .status = status, .count = 1);
    pthread_mutex_unlock(&counts->lock);
}

void reply_counts_copy(struct reply_counts *counts, struct buffer *rows) {
    pthread_mutex_lock(&counts->lock);
    buffer_append(rows, buffer_text(&counts->rows), counts->rows.size);
    pthread_mutex_unlock(&counts->lock);
}
