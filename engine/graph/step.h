/* A step: one batch of rows through a segment, and what comes back. Plain, borrowed data. */
#pragma once

#include "engine/graph/segment.h"

struct step_row {
    uint16_t sequence;
    uint16_t is_long; /* its sequence has outgrown the model's original context (LongRoPE) */
    uint32_t position;
};

/* Positions [index, index + 1) * PAGE_TOKENS of `sequence` are in `page` from now on. Each segment
 * keeps its own copy of the tables. A table ends at its latest change, and has no gaps. */
struct page_change {
    uint32_t sequence, index, page;
};

/* Done in order, before any row is stored, in each state of that kind. */
struct page_copy {
    uint32_t kind; /* STATE_PAGED or STATE_RING */
    uint32_t from, to;
};

#define SLOT_NONE UINT32_MAX

/* For recurrent states: the step's next `n_rows` are consecutive tokens of one sequence. They go on
 * from the slot `from`, or start the sequence, and leave their state in another. A step reads a
 * slot that it writes only in the run just after, so running a step twice does no harm. */
struct state_run {
    uint32_t n_rows, from, to;
};

/* Where positions [index, index + 1) * PAGE_TOKENS are in a cache of rings. */
static inline uint32_t ring_page(const struct segment_limits *limits, size_t sequence,
                                 size_t index) {
    return (uint32_t)(sequence * limits->n_ring_pages + index % limits->n_ring_pages);
}

enum { STEP_MAX_TOP_K = 1024, STEP_MAX_NAMED_IDS = 4096 }; /* for each output */

/* Asks for the logits of one row. Outputs are in rising order of their rows. */
struct step_output {
    uint32_t row;
    uint32_t k;           /* 0: all logits. Otherwise the k largest, at most all there are. */
    uint32_t n_named_ids; /* with k: how many of the step's named ids are this output's */
};

struct step {
    const struct step_row *rows;
    const struct step_output *outputs;
    const int32_t *named_ids; /* each output's, one output after another */
    const struct page_change *changes;
    const struct page_copy *copies;
    const struct state_run *runs; /* all of its rows, if the segment has slots */
    uint32_t n_rows, n_outputs, n_named_ids, n_changes, n_copies, n_runs;
    uint32_t port; /* enum segment_port: what its outputs are */
};

/* For activations, also those of a suspended step, `values` holds the rows, or nothing at a
 * silent reduce. For logits it holds, for each output in turn, either all
 * logits or
 *
 *     log(sum(exp(logits))), the k largest logits, the logits of its named ids
 *
 * and then `ids` holds those k ids: largest logit first, ties to the lower id, NaN as -infinity.
 * If a finished step has passed its segment's tap, the rows of that come before all this. */
struct step_result {
    bool suspended; /* at OP_REDUCE */
    const float *values;
    const int32_t *ids;
    size_t n_values, n_ids;
    bool is_narrow; /* the values are rounded so that they can travel as narrow floats */
    uint32_t
        nan_value; /* if they are not all finite: the value where that starts, or 0 if unknown */
};

/* What a suspended step resumes with. */
struct sum {
    const float *values;
    size_t n_values;
    bool lacks_own_part; /* the device adds that itself; without values, that is all there is */
    bool is_narrow;
};

static inline size_t step_output_values(const struct step_output *output, size_t n_logits) {
    return output->k ? (size_t)1 + output->k + output->n_named_ids : n_logits;
}

/* The sizes of a finished step's result, given the width of the segment's last value. */
static inline struct step_result step_logits_size(const struct step *step, size_t n_logits) {
    struct step_result size = {.suspended = false,
                               .values = NULL,
                               .ids = NULL,
                               .n_values = 0,
                               .n_ids = 0,
                               .is_narrow = false,
                               .nan_value = 0};
    for (uint32_t i = 0; i < step->n_outputs; i++) {
        const struct step_output *output = &step->outputs[i];
        size.n_values += step_output_values(output, n_logits);
        size.n_ids += output->k;
    }
    return size;
}
