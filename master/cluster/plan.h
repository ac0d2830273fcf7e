/* Which node gets which layers. A pure function of sizes.
 *
 * A model is a row of units: its layers, then its output. Nodes take runs of them, in order. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"

struct plan_unit {
    uint64_t weight_bytes, page_bytes; /* the second for each page of KV cache */
};

struct plan_node {
    uint64_t free_bytes;
    double share; /* of the units, if shares are given by hand */
    bool is_master;

    uint32_t first_unit, n_units; /* the result */
};

struct plan {
    const struct plan_unit *units;
    uint32_t n_units;
    uint64_t work_bytes;    /* what a node needs besides its units */
    uint32_t n_spare_pages; /* in the pool, besides those for the context */
    uint32_t max_offloaded; /* units that may leave the master */
    bool has_shares;        /* if not, shares follow memory */

    /* The listed nodes, after one that stands for the master: that takes only what they cannot hold
     * or may not have. If the master is listed too, at most one of the two gets any units. */
    struct plan_node *nodes;
    size_t n_nodes;
};

uint32_t plan_pages(const struct plan *plan, uint32_t n_context);

/* What a node needs for `n_units` units from `first` on. */
uint64_t plan_bytes(const struct plan *plan, uint32_t first, uint32_t n_units, uint32_t n_context);

/* Gives each node its units, and says whether they all fit. If not, the nodes are left with their
 * shares as if memory were no limit. */
bool plan_place(struct plan *plan, uint32_t n_context);

/* The largest context up to `limit` that fits, or 0. The master takes layers that the listed nodes
 * could hold only if that is needed for `floor` tokens, and then for no more than that. */
uint32_t plan_largest_context(struct plan *plan, uint32_t floor, uint32_t limit);
