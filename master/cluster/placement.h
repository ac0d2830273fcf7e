/* Turns a model and devices into nodes: sizes the model up, plans, and explains the plan. */
#pragma once

#include "master/cluster/candidates.h"
#include "master/cluster/node.h"

struct placement {
    struct buffer nodes; /* of struct node: those that hold something, in order */
    struct segment_limits limits;
    uint32_t n_context;
    struct pacing pacing;
    struct forecast forecast;
};

/* Marks the candidates that it uses, and the nodes borrow from those. Clear the placement even if
 * this fails. */
MUST_CHECK bool placement_init(struct placement *placement, const struct model *model,
                               const struct cluster_settings *settings,
                               struct candidates *candidates, struct error *err);
void placement_clear(struct placement *placement);
