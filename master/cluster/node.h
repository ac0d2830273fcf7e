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

/* Puts the node's name before the message, and is false. */
#define fail_at_node(err, node) fail_within(err, "%s", (node)->device->info.name)
