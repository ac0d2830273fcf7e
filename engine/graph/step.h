/* A step: one batch of rows through a segment, and what comes back. Plain, borrowed data. */
#pragma once

#include "engine/graph/segment.h"

struct step_row {
    uint16_t sequence;
    uint16_t is_long; /* its sequence has outgrown the model's original context: ROPE_BY_LENGTH */
    uint32_t position;
};

/* Positions [index, index + 1) * PAGE_TOKENS of `sequence` are in `page` from now on. Each segment
 * keeps its own copy of the tables. A table ends at its latest change, and has no gaps. */
struct page_change {
    uint32_t sequence, index, page;
};

/* Done in order, before any row is stored: in each cache with tables or, for pages that are counted
 * on past the pool's, in each cache of rings. */
struct page_copy {
    uint32_t from, to;
};

/* Whether a copy is for this attention's cache. If so, it gets that cache's own page numbers. */
static inline bool page_copy_localise(struct page_copy *copy, const struct op *attention,
                                      const struct segment_limits *limits) {
    const bool is_of_rings = copy->from >= limits->n_pages;
    copy->from -= is_of_rings ? limits->n_pages : 0;
    copy->to -= is_of_rings ? limits->n_pages : 0;
    return is_of_rings == (attention->variant == ATTENTION_RING);
}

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
    uint32_t n_rows, n_outputs, n_named_ids, n_changes, n_copies;
    bool wants_hidden; /* the master chooses a segment by this, and it does not travel */
};

/* From a segment that ends in activations, or is suspended, `values` holds those rows, or nothing
 * at a silent reduce. From one that ends in logits it holds, for each output in turn, either all
 * logits or
 *
 *     log(sum(exp(logits))), the k largest logits, the logits of its named ids
 *
 * and then `ids` holds those k ids: largest logit first, ties to the lower id, NaN as -infinity. */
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
    struct step_result size = {false, NULL, NULL, 0, 0, false, 0};
    for (uint32_t i = 0; i < step->n_outputs; i++) {
        const struct step_output *output = &step->outputs[i];
        size.n_values += step_output_values(output, n_logits);
        size.n_ids += output->k;
    }
    return size;
}
