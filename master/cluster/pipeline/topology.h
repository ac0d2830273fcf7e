/* Which pairs of a plan's nodes need a link, and which way the numbers go with those that are up.
 *
 * Every two members of a tensor group need a link, and each node needs one from a node of the stage
 * before. A group sums directly only while all of its pairs are up. A stage hands on directly only
 * while all links to the next are up, and neither of the two sums through the master. Nodes are
 * named by their places in the plan. */
#pragma once

#include "master/cluster/nodes/node.h"

struct pair {
    struct cluster_link link;
    bool is_up;
};

struct topology {
    const struct node *nodes;
    size_t n_nodes;
    struct placed_node *placed;
    struct buffer pairs; /* of struct pair */
};

/* No pair is up at first. The nodes are borrowed. Clear it even if this fails. */
MUST_CHECK bool topology_init(struct topology *topology, const struct node *nodes, size_t n_nodes,
                              struct error *err);
void topology_clear(struct topology *topology);

static inline size_t topology_n_pairs(const struct topology *topology) {
    return BUFFER_COUNT(&topology->pairs, struct pair);
}

static inline struct pair *topology_pair(const struct topology *topology, size_t index) {
    return &BUFFER_ITEMS(&topology->pairs, struct pair)[index];
}

/* After a change to which are up. It says of those whether they are in use, and if not why. */
void topology_choose_ways(struct topology *topology);

/* Fills all of a path but its tags. False if that node's stage sums through the master. */
bool topology_path(const struct topology *topology, uint32_t node, struct step_path *path);
/* The node that keeps what has been handed on to that node's stage. */
uint32_t topology_keeper(const struct topology *topology, uint32_t node);
