/* A plan, in words for its user. There is a candidate for each of the plan's nodes. */
#pragma once

#include "master/cluster/cluster.h"
#include "master/cluster/nodes/layers_text.h"

/* Says why a plan that was placed does not fit, and is false. It places the plan anew. */
bool explain_misfit(struct plan *plan, const struct candidate *candidates, uint32_t n_context,
                    struct error *err);

/* Says which devices -ts is for, when it has another number of shares, and is false. */
bool explain_wrong_shares(const struct candidate *candidates, size_t count, size_t n_shares,
                          struct error *err);

/* Gives notice of what a user would not expect. */
void explain_plan(const struct plan *plan, const struct candidate *candidates,
                  const struct cluster_settings *settings, const struct model_info *model,
                  uint32_t n_context);

/* Writes a line if -sm auto would be clearly faster. The plan becomes that one. */
void explain_faster_plan(struct plan *plan, const struct candidate *candidates, uint32_t n_context,
                         struct error *line);

/* Tells the user if a server's plan has fewer sequences than the settings wish for. */
void explain_fewer_answers(const struct cluster_settings *settings, uint32_t n_sequences);

/* One of the cluster's forecast, as in "the sums on the links of a:1's group". */
struct error explain_bottleneck(const struct cluster *cluster, struct bottleneck bottleneck);
