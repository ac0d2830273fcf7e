/* Gives nodes their weights, caches and segments, all nodes at once. */
#pragma once

#include "master/cluster/node.h"

MUST_CHECK bool upload_all(const struct model *model, struct node *nodes, size_t n_nodes,
                           const struct cluster_settings *settings, struct error *err);
