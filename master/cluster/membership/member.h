/* Where one device stands with the cluster, as a state machine. It does nothing but decide.
 *
 *       ADMITTED                         LOST                       the third LOST running
 *     ┌──────────► ACTIVE ─────────────────────────► ABSENT ◄──────────────► QUARANTINED
 *     │              │ GAVE_NAN                         │    TICK, NEEDED        ▲
 *     │              ▼                LOST              │                        │
 *     │           SUSPECT ──────────────────────────────┼────────────────────────┘
 *     │              │ TICK, NAN_EXPLAINED              │ RECONNECTED
 *   RETURNING ◄──────┴──────────────────────────────────┘         BROKE: from any state to RETIRED
 *
 * Only an active member can be in a plan. An absent or quarantined one has no device, and only an
 * absent one is looked for. A quarantine, or a suspicion, lasts a minute, and twice as long each
 * further time until a request gets on. So a node that always fails cannot keep the cluster
 * planning, and one that failed once is back at once. */
#pragma once

#include "engine/arch/share.h"

enum member_state {
    MEMBER_ACTIVE,
    MEMBER_ABSENT,
    MEMBER_QUARANTINED,
    MEMBER_SUSPECT,
    MEMBER_RETURNING,
    MEMBER_RETIRED,
};

enum member_event {
    MEMBER_LOST,          /* its worker has failed, and its device is closed */
    MEMBER_BROKE,         /* a GPU of the master's own has failed */
    MEMBER_GAVE_NAN,      /* in its `nan_units` */
    MEMBER_NAN_EXPLAINED, /* the model is at fault, or nothing has shown that the node is */
    MEMBER_NEEDED,        /* a new request cannot run without more nodes */
    MEMBER_TICK,
    MEMBER_RECONNECTED,
    MEMBER_ADMITTED,
    MEMBER_RESTED,     /* the cluster is idle: a laptop may sleep as often as it likes */
    MEMBER_PROGRESSED, /* a request has got further, so earlier failures were not a loop */
};

/* `{0}` is an active one. */
struct member {
    enum member_state state;
    uint32_t n_losses; /* running */
    uint32_t n_quarantines;
    double excluded_until;  /* of a quarantined or suspect one, by clock_seconds */
    struct range nan_units; /* its layers that gave NaN, until that is explained or it is back */
};

/* The only way that a member changes its state. An event that does not concern it does nothing. */
void member_handle(struct member *member, enum member_event event, double now);

/* Whether it has been lost too often running. */
bool member_keeps_failing(const struct member *member);
/* Whether it has no device, and will be looked for before then. */
bool member_may_return(const struct member *member, double deadline);
