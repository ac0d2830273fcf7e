/* The next step, as it is put together from sequences' tokens. `{0}` is an empty one. */
#pragma once

#include "master/scheduler/sequences.h"

struct batch {
    struct buffer rows, tokens, outputs, named_ids, changes, copies, runs;
    bool wants_hidden;
};

void batch_free(struct batch *batch);

/* Adds as many of a sequence's unsent tokens as the limits allow, and asks for the outputs that its
 * request needs. The sequence has its pages; `id` is its number. */
void batch_add(struct batch *batch, struct sequence *sequence, uint32_t id,
               const struct segment_limits *limits);

/* The step borrows from the batch. */
MUST_CHECK bool batch_step(const struct batch *batch, struct step *step, struct error *err);
