/* What a segment remembers of its steps: the page tables, and the step that is under way. */
#pragma once

#include "engine/graph/step.h"

struct step_tracker {
    const struct segment *segment;
    uint32_t n_logits;
    struct step step; /* the last one accepted, without its table changes */
    uint32_t *pages;  /* [sequence * limits.n_pages + index] */

    uint32_t *lengths, *new_lengths; /* of each sequence's table */
    struct step_row *rows;
    struct step_output *outputs;
    int32_t *named_ids;
    struct state_run *runs;
};

/* The segment has been checked, and outlives the tracker. Clear the tracker even if this fails. */
MUST_CHECK bool step_tracker_init(struct step_tracker *tracker, const struct segment *segment,
                                  uint32_t n_logits, struct error *err);
void step_tracker_clear(struct step_tracker *tracker);

/* Checks a step, applies its table changes and copies it; its page copies stay borrowed, and
 * its port becomes the segment's that answers it. A refused
 * step changes nothing. */
MUST_CHECK bool step_tracker_accept(struct step_tracker *tracker, const struct step *step,
                                    struct error *err);
