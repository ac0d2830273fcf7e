/* The nodes of a tensor split, which run one step together. Their partial sums add in their order,
 * and their logits are merged into the result that one node would give. */
#pragma once

#include "master/cluster/nodes/node.h"

struct tensor_group;

/* The nodes are borrowed. Devices read a group's buffers, so free them first. */
struct tensor_group *tensor_group_new(struct node *nodes, size_t n_nodes, struct error *err);
void tensor_group_free(struct tensor_group *group);

/* One step at a time. The arguments stay valid and unchanged until its result is collected. */
MUST_CHECK bool tensor_group_submit(struct tensor_group *group, enum node_segment segment,
                                    const struct step *step, const struct buffer *input,
                                    struct error *err);

/* Moves the step along without waiting. Sets `*result`, until the next submit, once it is finished.
 */
MUST_CHECK bool tensor_group_collect(struct tensor_group *group, const struct step_result **result,
                                     struct error *err);

/* Whether it waits for something from its node number `index`. */
bool tensor_group_awaits(const struct tensor_group *group, size_t index);
