/* Which candidates can be used now. It notices lost workers, looks for them, and takes them back.
 *
 * A spare, which the plan does not use, keeps an empty lease, so it is watched like the rest.
 * A node that keeps failing is benched: left out for a minute, and for twice as long each further
 * time. Candidates go by the index of their owner. */
#pragma once

#include "master/cluster/candidates.h"

struct standing;

struct roster {
    struct candidates *candidates;
    const struct cluster_settings *settings;
    const struct model_info *model;
    struct standing *standings;
    size_t count;
    struct doorbell *news;
};

/* All three are borrowed. Clear it even if this fails. */
MUST_CHECK bool roster_init(struct roster *roster, struct candidates *candidates,
                            const struct cluster_settings *settings, const struct model_info *model,
                            struct error *err);
void roster_clear(struct roster *roster);

/* Tells the user, and lets the worker go. The cause starts with its name. */
void roster_lose(struct roster *roster, size_t index, const struct error *cause);
/* For one of the master's own GPUs, which is not tried again. */
void roster_retire(struct roster *roster, size_t index, const struct error *cause);
/* Loses the workers that fail their device's check, and says whether there were any. */
bool roster_check(struct roster *roster, bool are_needed);
/* Likewise for the spares alone, which it is safe to lose while steps are under way. */
void roster_check_spares(struct roster *roster);
/* Frees what the latest plan has no use for. */
void roster_release_unused(struct roster *roster);
/* Forgets the losses of the nodes that are in, and if they `have_worked` also their benchings. */
void roster_forgive(struct roster *roster, bool have_worked);
/* Gives those that were benched for their losses another chance. */
void roster_pardon(struct roster *roster);

/* Benches a node on which these units gave NaN. */
void roster_suspect(struct roster *roster, size_t index, struct range units,
                    const struct error *cause);
/* Ends the benching of a node that was suspected for some of these units. Returns it, or NULL. */
const struct candidate *roster_acquit(struct roster *roster, struct range units);

/* Others may have taken or freed memory since it was last counted. */
void roster_recount_memory(struct roster *roster);
/* Whether other masters held memory at that count, and whether one has given some up since. */
bool roster_is_shared(const struct roster *roster);
bool roster_has_freed_memory(const struct roster *roster);
/* Takes back the nodes that have returned, and says whether there were any. */
bool roster_gather(struct roster *roster);
/* Whether one may yet return by then. */
bool roster_expects(const struct roster *roster, double deadline);
/* Waits for one, a tenth of a second at most. False if the deadline has passed. */
bool roster_wait(struct roster *roster, double deadline);

/* Why a node is out; empty if it is in. */
const char *roster_cause(const struct roster *roster, size_t index);
/* Appends the names of the nodes that are out, or a line for each that says why. */
void roster_describe_absent(const struct roster *roster, bool with_causes, struct buffer *text);
