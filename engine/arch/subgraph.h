/* A share's part of the model's graph: all that a device must be given to run it. */
#pragma once

#include "engine/arch/share.h"
#include "engine/graph/operations.h"

struct reduce {
    bool is_picked, is_silent;
    uint32_t value, width; /* of the one that it makes */
};

/* Handles follow from the layer, so a layer's weights and states keep theirs in any whole share. */
struct subgraph {
    struct segment segment;
    struct buffer weights;    /* of struct weight_source, in rising order of their handles */
    struct buffer states;     /* of struct state_source, likewise */
    struct buffer reduces;    /* of struct reduce, in the order that a step meets them */
    struct buffer layer_ends; /* of uint32_t: the last value of each of its layers */
    uint32_t port_widths[PORT_COUNT];
    bool output_is_picked, tap_is_picked;
    uint64_t weight_bytes, state_bytes, work_bytes; /* what the device will charge */
    struct op_cost costs[AXIS_COUNT];
    /* The nextn head, if the share has it: a second segment, which reads the same output matrix,
     * or else the same caches. Its weights, states and bytes are among those above too. */
    struct subgraph *nextn;
};

#define SMALLEST_LIMITS       \
    ((struct segment_limits){ \
        .n_rows = 1, .n_outputs = 1, .n_sequences = 1, .n_pages = 1, .n_slots = 1})

/* In a nextn head's cache, each sequence has one page more than the pool, for rows that the model
 * has no page for yet. `limits` are those of the model's own segments. */
static inline uint32_t subgraph_spare_page(const struct segment_limits *limits, uint32_t sequence) {
    return limits->n_pages + sequence;
}

/* A ring that holds the model's window beside a step's rows; 0 if it has no window. */
uint32_t subgraph_ring_pages(const struct model *model, uint32_t max_step_rows);

/* A share that the model's nextn head can lie with. */
struct share subgraph_nextn_share(const struct model *model);

/* The subgraph borrows from the model's file. Clear it even if this fails. */
MUST_CHECK bool subgraph_init(struct subgraph *subgraph, const struct model *model,
                              const struct share *share, const struct segment_limits *limits,
                              struct cache_formats cache, struct error *err);
void subgraph_clear(struct subgraph *subgraph);

/* How many of its layers end before that value. */
uint32_t subgraph_layers_before(const struct subgraph *subgraph, uint32_t value);
