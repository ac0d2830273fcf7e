/* The devices that a plan may use, opened. */
#pragma once

#include "master/cluster/nodes/candidate.h"
#include "master/cluster/nodes/settings.h"

/* A listed worker that was down at the start. One candidate keeps its place. */
struct missing_worker {
    size_t index;
    struct endpoint endpoint;
    struct error cause;
};

enum { MAX_JOINED = 128 }; /* devices besides the listed ones */

/* In the order of a plan's nodes. More may be added, but none ever moves. */
struct candidates {
    struct candidate *items;
    size_t count, capacity;
    struct buffer missing; /* of struct missing_worker */
    struct keys keys;      /* if the settings name any */
    struct device *master; /* the first item's, and perhaps one other's */
    bool are_measured;
};

/* Close them even if this fails. */
MUST_CHECK bool candidates_open(struct candidates *candidates,
                                const struct cluster_settings *settings, struct error *err);
/* Adds those of the settings, once the others are measured. */
void candidates_suppose(struct candidates *candidates, const struct supposed_workers *supposed);
void candidates_close(struct candidates *candidates);

/* A listed one that has no device yet, and so is out. */
struct candidate candidate_awaited(const char *name);
size_t candidates_n_listed(const struct candidates *candidates);

/* The one that keeps the books for a candidate's device: itself, or for the master the first. */
size_t candidates_owner(const struct candidates *candidates, size_t index);
/* Whether the latest plan uses the device of that owner. */
bool candidates_is_device_used(const struct candidates *candidates, size_t owner);

static inline bool candidate_is_worker(const struct candidate *candidate) {
    return candidate->device && candidate->device->ops->check;
}
static inline bool candidates_are_same_kind(const struct candidate *a, const struct candidate *b) {
    return backend_info_is_alike(&a->info.hardware, &b->info.hardware);
}
void candidate_forget_holding(struct candidate *candidate);
void candidate_close(struct candidate *candidate);
