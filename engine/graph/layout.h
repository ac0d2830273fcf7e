/* Checks a segment, and works out its values' shapes and where they live. */
#pragma once

#include "engine/graph/arena.h"
#include "engine/graph/step.h"

/* Values share the arena, but never one that an operation writes with one that it reads. */
struct layout {
    struct value_layout *values; /* n_ops + 1 */
    size_t arena_floats;
    size_t max_product_input_floats; /* the largest input of a product, but for experts */
    size_t max_sum_floats;           /* the largest value of OP_REDUCE */
    size_t max_tapped_floats;        /* of a result with the tap in front of it, or 0 */
    size_t max_routes;               /* of OP_EXPERTS: its rows times the experts that each uses */
    size_t max_routed_floats;        /* those times its width, or an expert's if that is more */
    uint64_t work_bytes;             /* what a device's memory limit is charged for the segment */
};

/* Once this passes, running the segment on a checked step stays inside its buffers. */
MUST_CHECK bool layout_init(struct layout *layout, const struct segment *segment,
                            const struct shape_source *shapes, struct error *err);
void layout_clear(struct layout *layout);

/* Of a segment that has logits. */
static inline uint32_t layout_n_logits(const struct layout *layout, const struct segment *segment) {
    return layout->values[segment->outputs[PORT_LOGITS]].width;
}

/* The most floats that one output of a step can ask of `n_logits` logits. */
static inline size_t layout_output_floats(size_t n_logits) {
    const size_t top = (size_t)1 + STEP_MAX_TOP_K + STEP_MAX_NAMED_IDS;
    return n_logits > top ? n_logits : top;
}
