/* What a segment remembers of its steps: the page tables, and the step that is under way. */
#pragma once

#include "engine/graph/step.h"

struct step_state {
    const struct segment *segment;
    uint32_t output_width;
    struct step step; /* the last one accepted, without its table changes */
    uint32_t *pages;  /* [sequence * limits.n_pages + index] */

    uint32_t *lengths, *new_lengths; /* of each sequence's table */
    struct step_row *rows;
    struct step_output *outputs;
    int32_t *named_ids;
};

/* The segment has been checked, and outlives the state. Clear the state even if this fails. */
MUST_CHECK bool step_state_init(struct step_state *state, const struct segment *segment,
                                uint32_t output_width, struct error *err);
void step_state_clear(struct step_state *state);

/* Checks a step, applies its table changes and copies it; its page copies stay borrowed. A refused
 * step changes nothing. */
MUST_CHECK bool step_state_accept(struct step_state *state, const struct step *step,
                                  struct error *err);
