/* Makes the direct links that one plan needs, and keeps track of which are up. A failure is noted
 * on the node that is at fault, but a link that cannot be had is none. */
#pragma once

#include "master/cluster/nodes/node.h"

struct wiring;

/* Makes the links, and tells the user of those that cannot be had. It borrows all three. */
struct wiring *wiring_new(struct node *nodes, size_t n_nodes,
                          const struct cluster_settings *settings, struct error *err);
void wiring_free(struct wiring *wiring);

/* NULL beyond the last. */
const struct cluster_link *wiring_link(const struct wiring *wiring, size_t index);

/* Whether that node's steps take a path now. If so, this fills all of it but the tags. */
bool wiring_path(const struct wiring *wiring, const struct node *node, struct step_path *path);

/* Asks the nodes which links are still up. It waits for the steps that they have been sent. */
MUST_CHECK bool wiring_check(struct wiring *wiring, struct error *err);
/* Now and then, tries again for those that are down. No step is under way. */
MUST_CHECK bool wiring_mend(struct wiring *wiring, struct error *err);

/* Tells the planner which nodes keep their groups from summing directly, until those connect anew.
 * Returns whether that is news to it. */
bool wiring_mark_unlinked(const struct wiring *wiring);

/* Replaces `values` with what the stage before that node's has handed on under the tag. */
MUST_CHECK bool wiring_recall(struct wiring *wiring, const struct node *node, uint64_t tag,
                              struct buffer *values, struct error *err);
