/* The master's own GPUs, as listed devices. */
#pragma once

#include "master/cluster/nodes/candidate.h"
#include "master/cluster/nodes/settings.h"

/* `listed` holds `struct remote_node`. The GPUs take the master's place. Without that
 * they go first, but beside workers only if they are named. The caller frees them, even if this
 * fails. */
MUST_CHECK bool local_gpus_add(const struct cluster_settings *settings, struct buffer *listed,
                               struct error *err);

/* Whether --device lists them. */
bool local_gpus_are_named(const struct cluster_settings *settings);
