/* The nodes of a tensor split, which run one step together. Their partial sums add in their order,
 * and their logits are merged into the result that one node would give. */
#pragma once

#include "master/cluster/node.h"

struct team;

/* The nodes are borrowed. Devices read a team's buffers, so free them first. */
struct team *team_new(struct node *nodes, size_t n_nodes, struct error *err);
void team_free(struct team *team);

/* One step at a time. The arguments stay valid and unchanged until its result is collected. */
MUST_CHECK bool team_submit(struct team *team, const struct step *step, const struct buffer *input,
                            struct error *err);

/* Moves the step along without waiting. Sets `*result`, until the next submit, once it is finished.
 */
MUST_CHECK bool team_collect(struct team *team, const struct step_result **result,
                             struct error *err);

/* Whether it waits for something from its node number `index`. */
bool team_awaits(const struct team *team, size_t index);
