/* Which candidates can be used now. It notices lost workers, looks for them, and takes them back,
 * as each one's state machine (member.h) decides.
 *
 * It also takes in workers that it has never met (joining.c), so the candidates may grow.
 *
 * A node's id is its owner's index among the candidates, which stays for as long as it is a member.
 * A spare, which the plan does not use, keeps an empty lease, so it is watched like the rest.
 */
#pragma once

#include "master/cluster/membership/candidates.h"
#include "master/cluster/membership/member.h"
#include "master/cluster/membership/newcomer.h"

struct entry;

struct membership {
    struct candidates *candidates;
    const struct cluster_settings *settings;
    const struct model_info *model;
    struct entry *entries; /* by id */
    struct doorbell *reconnected;
    struct newcomer_terms terms;
    struct discovery *discovery; /* with NODE_AUTO */
    struct buffer sightings;     /* of the announced workers that have no entry */
};

/* All three are borrowed. Clear it even if this fails. */
MUST_CHECK bool membership_init(struct membership *membership, struct candidates *candidates,
                                const struct cluster_settings *settings,
                                const struct model_info *model, struct error *err);
void membership_clear(struct membership *membership);

/* For the start, before anything is measured. It adds the workers that discovery finds, fails
 * unless the settings' quorum is there, and tells the user who is missing. */
MUST_CHECK bool membership_gather(struct membership *membership, struct error *err);

/* These three take a node out, and tell the user of a loss. The cause starts with its name. The
 * second is for one of the master's own GPUs, and the third for a node whose units gave NaN. */
void membership_lose(struct membership *membership, size_t id, const struct error *cause);
void membership_retire(struct membership *membership, size_t id, const struct error *cause);
void membership_suspect(struct membership *membership, size_t id, struct range units,
                        const struct error *cause);
/* Ends the suspicion of a node that gave NaN in some of these units. Returns it, or NULL. */
const struct candidate *membership_explain_nan(struct membership *membership, struct range units);

/* For the events that concern every node. */
void membership_tell_all(struct membership *membership, enum member_event event);

/* Loses the workers that fail their device's check, and says whether there were any. */
bool membership_check(struct membership *membership, bool are_needed);
/* Likewise for the spares alone, which it is safe to lose while steps are under way. */
void membership_check_spares(struct membership *membership, bool are_needed);

/* Takes in the nodes that have come or returned, and says whether there were any. */
bool membership_admit(struct membership *membership);
/* Whether one may yet come or return by then. */
bool membership_expects(const struct membership *membership, double deadline);
/* Waits for one, a tenth of a second at most. False if the deadline has passed. */
bool membership_wait(struct membership *membership, double deadline);

/* Whether it is listed, but has never answered. */
bool membership_is_missing(const struct membership *membership, size_t id);
/* Why a node is out; empty if it is in. */
const char *membership_cause(const struct membership *membership, size_t id);
/* Appends the names of the nodes that are out, or a line for each that says why. */
void membership_describe_absent(const struct membership *membership, bool with_causes,
                                struct buffer *text);
