/* Which candidates can be used now. It lets workers go, looks for them, and takes them back.
 *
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
/* Loses the workers that are known to have failed, and says whether there were any. */
bool roster_check(struct roster *roster);
/* Frees what the latest plan has no use for. */
void roster_release_unused(struct roster *roster);
void roster_note_progress(struct roster *roster);

/* Benches a node on which these units gave NaN. */
void roster_suspect(struct roster *roster, size_t index, struct range units,
                    const struct error *cause);
/* Ends the benching of a node that was suspected for some of these units. Returns it, or NULL. */
const struct candidate *roster_acquit(struct roster *roster, struct range units);

/* Other programs may have taken memory since the master's own was counted. */
void roster_recount_master(struct roster *roster);
/* Has the workers that were merely not needed looked for too. */
void roster_call_spares(struct roster *roster);
/* Takes back the nodes that have returned, and says whether there were any. */
bool roster_gather(struct roster *roster);
/* Whether one may yet return by then. If so, it waits for that a tenth of a second at most. */
bool roster_await(struct roster *roster, double deadline);

/* Appends the names of the nodes that are out, or a line for each that says why. */
void roster_describe_absent(const struct roster *roster, bool with_causes, struct buffer *text);
