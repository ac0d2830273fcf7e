/* A step's outputs, when several nodes each hold a range of the vocabulary. */
#pragma once

#include "engine/arch/subgraph.h"
#include "engine/graph/step.h"

/* Set `tokens`, and leave the rest zero. */
struct vocabulary_part {
    struct range tokens;
    struct step step;                 /* what its node is asked */
    const struct step_result *result; /* the caller sets it, with the sizes that `step` calls for */

    struct buffer outputs, named_ids;
    struct step_result read; /* how much of the result has been merged */
    size_t n_taken, n_named; /* of the output at hand */
};

/* The part's step borrows from `step`. */
MUST_CHECK bool vocabulary_part_ask(struct vocabulary_part *part, const struct step *step,
                                    struct error *err);
void vocabulary_part_clear(struct vocabulary_part *part);

/* `{0}` is an empty one. */
struct merged_logits {
    struct step_result result;
    struct buffer values, ids;
};

/* The parts are in the order of their tokens, and together all of them. */
MUST_CHECK bool merged_logits_fill(struct merged_logits *merged, const struct step *step,
                                   struct vocabulary_part *parts, size_t n_parts,
                                   struct error *err);
void merged_logits_clear(struct merged_logits *merged);
