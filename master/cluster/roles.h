/* Tells each worker its part in the plan, so that `shoal status`, which asks only workers, can show
 * the stages, the groups, the links and the bottlenecks. */
#pragma once

#include "master/cluster/cluster.h"

/* For a cluster that is ready. It does nothing while the links and the workers are as `*told`
 * says, which it keeps up to date. Set that to 0 for each new plan. */
void roles_tell(const struct cluster *cluster, uint64_t *told);
