/* The inside of a membership, which membership.c and joining.c share. */
#pragma once

#include "master/cluster/link/reconnector.h"
#include "master/cluster/membership/membership.h"

enum entry_kind {
    ENTRY_LISTED,
    ENTRY_MISSING,   /* listed, but it has never answered */
    ENTRY_FOUND,     /* by discovery */
    ENTRY_FORGOTTEN, /* another may have its place, once no plan has it */
};

struct entry {
    struct member member;
    enum entry_kind kind;
    struct error cause;          /* why it is not active */
    struct remote_origin origin; /* of a worker that has no device */
    double lost_at;
    struct reconnector *reconnector;
    struct newcomer *newcomer; /* of a missing one */
};

static inline struct candidate *candidate_at(const struct membership *membership, size_t id) {
    return &membership->candidates->items[id];
}

/* Returns the member's new state, which every candidate on its device then shows to the planner. */
enum member_state entry_tell(struct membership *membership, size_t id, enum member_event event);

/* Notes the workers that are missing, and starts to look for those that are announced. */
MUST_CHECK bool joining_start(struct membership *membership, struct error *err);
void joining_stop(struct membership *membership);
/* Gives entries to the newcomers that are ready, and says whether there were any. */
bool joining_advance(struct membership *membership);
/* Forgets an entry if another already has the device that it has just reached. */
bool joining_forget_twin(struct membership *membership, size_t id, uint64_t worker);
