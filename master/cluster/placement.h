/* Turns a model and devices into nodes: sizes the model up, plans, and explains the plan. */
#pragma once

#include "master/cluster/cluster.h"
#include "master/cluster/membership/candidates.h"
#include "master/cluster/nodes/node.h"

struct placement {
    struct buffer nodes;      /* of struct node: those that hold something, in order */
    struct layer_cost *units; /* which their workloads borrow */
    struct segment_limits limits;
    uint32_t n_context;
    bool has_nextn;
    struct pacing pacing;
    struct forecast forecast;
};

/* How a later plan follows the first. */
struct replanning {
    uint32_t n_context;   /* the first plan's, which stays if it can */
    uint32_t n_sequences; /* the first plan's, which stays */
    uint32_t n_tokens;    /* of the longest request */
    enum split_mode mode; /* of the latest plan */
    bool bars_tensor;     /* an answer that began in a layer split keeps its bits only in one */
    bool moves_least;     /* rather than being the fastest */
    bool starts_over;     /* it chooses the context and the mode as a first plan does */
};

/* Marks the candidates that it uses, and the nodes borrow from those. `again` is NULL for the first
 * plan. Clear the placement even if this fails. */
MUST_CHECK bool placement_init(struct placement *placement, const struct model *model,
                               const struct cluster_settings *settings,
                               struct candidates *candidates, const struct replanning *again,
                               struct error *err);
void placement_clear(struct placement *placement);

/* Whether a first plan would be clearly better if the siblings were gone: if it would fit at all,
 * leave fewer layers to the master, or have a much longer context. */
bool placement_is_crowded(const struct model *model, const struct cluster_settings *settings,
                          const struct candidates *candidates);

static inline struct node *placement_nodes(const struct placement *placement, size_t *count) {
    *count = BUFFER_COUNT(&placement->nodes, struct node);
    return BUFFER_ITEMS(&placement->nodes, struct node);
}

/* Whether both give the same parts to the same devices. */
bool placement_is_same(const struct placement *a, const struct placement *b);
