/* Has workers copy the strips that they lack from each other's caches, so that a new plan does not
 * wait for the master's one link. It promises nothing: what it fails to bring is sent as usual. */
#pragma once

#include "master/cluster/load/weight_sender.h"
#include "master/cluster/nodes/candidate.h"
#include "master/cluster/nodes/settings.h"

/* All of a cluster's candidates, since one that is in no plan may have strips too. */
struct givers {
    const struct candidate *items;
    size_t count;
};

struct peer_copy;

/* NULL if no two of them could link, and each function below takes that. It borrows only
 * `sending`, which needs its hashes by the start. */
struct peer_copy *peer_copy_new(struct givers givers, const struct cluster_settings *settings,
                                struct sending *sending);
void peer_copy_free(struct peer_copy *copy); /* it gives up what is left */

/* Notes the weights that one device lacks, in a buffer of struct weight_source. That must stay as
 * it is until peer_copy_send gets it, and outlive the copy. */
void peer_copy_add(struct peer_copy *copy, const struct device_info *device,
                   const struct buffer *weights);
void peer_copy_start(struct peer_copy *copy);

/* As send_weights, and on a thread for each device. It reorders `weights`: first come those that
 * no peer helps with, and the others once the peers are done. */
MUST_CHECK bool peer_copy_send(struct peer_copy *copy, struct device *device,
                               struct buffer *weights, struct sending *sending, size_t *n_sent,
                               struct error *err);
