/* Sends workers the weights of a plan that is yet to be loaded, while the present one goes on.
 *
 * Each gets a second lease, with a connection and a thread of its own, which holds nothing: the
 * weights stay idle in the worker's memory, or in its cache, where the load then finds them. So a
 * prefetch promises nothing. Whatever it fails to bring, the load sends as usual. */
#pragma once

#include "master/cluster/load/peer_copy.h"
#include "master/cluster/nodes/node.h"

struct prefetch;

/* It borrows nothing of the nodes. NULL if there is nothing to send, or it cannot start. */
struct prefetch *prefetch_new(const struct model *model, const struct node *nodes, size_t n_nodes,
                              struct givers givers, const struct cluster_settings *settings);
void prefetch_free(struct prefetch *prefetch); /* it gives up what is left */

bool prefetch_is_over(const struct prefetch *prefetch);
bool prefetch_has_failed(const struct prefetch *prefetch); /* for any worker */
uint64_t prefetch_total_bytes(const struct prefetch *prefetch);
uint64_t prefetch_done_bytes(const struct prefetch *prefetch);
