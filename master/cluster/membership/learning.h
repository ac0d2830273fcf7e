/* From a device's trial, and from what its real steps have shown, to the speed that plans use.
 *
 * A trial is only the first guess. What steps show replaces it for that model, from the next plan
 * on, and is kept in the master's cache for later starts. It never causes a new plan by itself. */
#pragma once

#include "master/cluster/membership/candidates.h"
#include "master/cluster/nodes/node.h"
#include "master/cluster/plan/paces.h"

/* Gives a candidate that has had its trial what earlier runs have learnt of it, or nothing. */
void learning_recall(struct candidate *candidate, const struct model_info *model);

/* Sets the speed in each candidate's profile. */
MUST_CHECK bool learning_set_speeds(struct candidate *candidates, size_t count, struct error *err);

/* Takes in the paces of a plan's nodes. Without memory, it learns nothing this time. */
void learning_update(struct candidates *candidates, const struct node *nodes, size_t n_nodes,
                     const struct paces *paces, const struct model_info *model);
