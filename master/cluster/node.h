/* A device with its part of the model. */
#pragma once

#include "engine/arch/blueprint.h"
#include "master/cluster/cluster.h"

enum { NODE_SEGMENT = 1 }; /* the handle of a node's one segment */

struct node {
    struct device *device;
    struct blueprint blueprint;
    struct cluster_node summary;
};

/* As a device's submit and collect, with the node's name in a message. The result is checked
 * against the step, and against the sum at which it should suspend: `reduce`, or NULL for the end.
 */
MUST_CHECK bool node_submit(const struct node *node, const struct step *step,
                            const struct buffer *input, struct error *err);
MUST_CHECK bool node_collect(const struct node *node, const struct step *step,
                             const struct reduce *reduce, const struct step_result **result,
                             struct error *err);

/* Puts the node's name before the message, and is false. */
#define fail_at_node(err, node) fail_within(err, "%s", (node)->summary.device->name)
