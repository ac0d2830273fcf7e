/* Turns a model and devices into nodes: measures the model, plans, and explains the plan. */
#pragma once

#include "master/cluster/node.h"

struct placement {
    struct buffer nodes; /* of struct node: those that hold something, in order */
    struct segment_limits limits;
    uint32_t n_context;
};

/* `listed` holds `struct device *`, with NULL where the master is listed. The nodes borrow the
 * devices. Clear the placement even if this fails. */
MUST_CHECK bool placement_init(struct placement *placement, const struct model *model,
                               const struct cluster_settings *settings, struct device *master,
                               const struct buffer *listed, struct error *err);
void placement_clear(struct placement *placement);
