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

/* A step's way over direct links, as engine/exec/relay.h explains. Nodes are named by their place
 * in the plan. With all zeros, everything comes from the master and goes to it. */
struct step_path {
    uint64_t tag;         /* on what this step sends; it rises with each step of a stage */
    uint64_t input_tag;   /* if not 0, the input is what `source` has sent under that tag */
    uint64_t settled_tag; /* outputs up to this one will not be recalled */
    uint32_t source;
    uint32_t first_member, n_members, rank; /* of the group that sums; with none, a sum suspends */
    uint32_t scatter_bytes;                 /* parts of this size are summed a slice by each */
    uint32_t first_target, n_targets;       /* that are sent the output */
    uint32_t withholds;                     /* the master does not need the output */
    uint32_t is_chained;                    /* it is cut off if the step before it was */
    uint32_t unused;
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
    struct step_path path;
};

enum step_ending {
    ENDING_GIVEN,
    ENDING_WITHHELD,       /* its output is sound, and has gone to its targets */
    ENDING_CUT_OFF_BEFORE, /* it has not begun */
    ENDING_CUT_OFF_WITHIN, /* its changes and copies of pages are made */
    ENDING_COUNT,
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
        nan_value;   /* if they are not all finite: the value where that starts, or 0 if unknown */
    uint32_t ending; /* enum step_ending: only a result that is given has values */
};

static inline bool step_is_cut_off(const struct step_result *result) {
    return result->ending >= ENDING_CUT_OFF_BEFORE;
}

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
                               .nan_value = 0,
                               .ending = ENDING_GIVEN};
    for (uint32_t i = 0; i < step->n_outputs; i++) {
        const struct step_output *output = &step->outputs[i];
        size.n_values += step_output_values(output, n_logits);
        size.n_ids += output->k;
    }
    return size;
}
