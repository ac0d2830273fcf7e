/* The nodes of a tensor split, which run one step together. Their logits are merged into the result
 * that one node would give. Unless they sum on direct links, their parts come here, and add in
 * their order. */
#pragma once

#include "master/cluster/nodes/node.h"

struct tensor_group;

/* The nodes are borrowed. Devices read a group's buffers, so free them first. */
struct tensor_group *tensor_group_new(struct node *nodes, size_t n_nodes, struct error *err);
void tensor_group_free(struct tensor_group *group);

/* One step at a time. `steps` has each node's own form of it, and is copied. The other arguments
 * stay valid and unchanged until its result is collected. */
MUST_CHECK bool tensor_group_submit(struct tensor_group *group, enum node_segment segment,
                                    const struct step *step, const struct step *steps,
                                    const struct buffer *input, struct error *err);

/* False unless the members sum by themselves. If true, the step's result may be anything. */
bool tensor_group_cancel(struct tensor_group *group);

/* Moves the step along without waiting. Sets `*result`, until the next submit, once all members are
 * done. It is cut off if any member's is, and withheld only if all are. */
MUST_CHECK bool tensor_group_collect(struct tensor_group *group, const struct step_result **result,
                                     struct error *err);
