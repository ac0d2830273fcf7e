/* The devices that a plan may use, opened and measured. */
#pragma once

#include "master/cluster/cluster.h"

/* In the order of a plan's nodes. */
struct candidates {
    struct candidate *items;
    size_t count;
    struct device *master; /* the first item's, and perhaps one other's */
    bool are_measured;
};

/* Close them even if this fails. */
MUST_CHECK bool candidates_open(struct candidates *candidates, const struct model *model,
                                const struct cluster_settings *settings, struct error *err);
void candidates_release_unused(struct candidates *candidates);
void candidates_close(struct candidates *candidates);
