/* The next step, as it is put together from sequences' tokens. `{0}` is an empty one. */
#pragma once

#include "master/scheduler/sequences.h"

struct batch {
    struct buffer rows, outputs, named_ids;
    enum segment_port port;
};

void batch_free(struct batch *batch);

static inline size_t batch_n_rows(const struct batch *batch) {
    return BUFFER_COUNT(&batch->rows, struct step_row);
}

/* Adds as many of a ready sequence's unsent tokens as fit in a step of `max_rows`, and asks for the
 * outputs that its driver needs. */
void batch_add(struct batch *batch, struct sequences *sequences, struct sequence *sequence,
               size_t max_rows);

/* Likewise, but all of them or none. An empty step takes them whatever `max_rows` is. */
void batch_add_whole(struct batch *batch, struct sequences *sequences, struct sequence *sequence,
                     size_t max_rows);

/* The step borrows from both. */
MUST_CHECK bool batch_step(const struct batch *batch, const struct sequences *sequences,
                           struct step *step, struct error *err);
