/* Gives nodes their weights, caches and segments, all nodes at once. A weight that a device
 * has from an earlier plan stays, and the rest of that plan goes. */
#pragma once

#include "master/cluster/load/peer_copy.h"
#include "master/cluster/nodes/node.h"

bool weight_sources_are_same(const struct weight_source *a, const struct weight_source *b);

/* The first failure stops them all. If it is a node's, that keeps its fault. */
MUST_CHECK bool upload_all(const struct model *model, struct node *nodes, size_t n_nodes,
                           struct givers givers, const struct cluster_settings *settings,
                           struct error *err);
