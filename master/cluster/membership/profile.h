/* Finds each device's and each link's speed, by a trial or from the master's cache. Real steps
 * correct a device's later (learning.h).
 *
 * A figure is kept for as long as new measurements are near it. The plan, a pure function of the
 * figures, then stays the same from start to start, and so workers already have their weights. */
#pragma once

#include "master/cluster/membership/candidates.h"

/* Fills the candidates' profiles. They go one at a time, since they may share cores or a link. */
MUST_CHECK bool profile_all(struct candidate *candidates, size_t count,
                            const struct model_info *model, const struct cluster_settings *settings,
                            struct error *err);

/* The same for a worker that comes later. An answer may be paused, so it waits out no slow spell.
 */
MUST_CHECK bool profile_worker(struct candidates *candidates, size_t index,
                               const struct model_info *model,
                               const struct cluster_settings *settings, struct error *err);

/* Likewise for one that is not among the candidates yet, and so on any thread. Its profile has a
 * speed only after learning_set_speeds. */
MUST_CHECK bool profile_newcomer(struct candidate *candidate, const struct model_info *model,
                                 const struct cluster_settings *settings, struct error *err);

/* Fills the link of one worker's profile. */
MUST_CHECK bool profile_link(struct candidate *candidate, const struct model_info *model,
                             const struct cluster_settings *settings, struct error *err);
