/* The devices that a plan may use, opened. */
#pragma once

#include "master/cluster/nodes/candidate.h"
#include "master/cluster/nodes/settings.h"

/* In the order of a plan's nodes. */
struct candidates {
    struct candidate *items;
    size_t count;
    struct device *master; /* the first item's, and perhaps one other's */
    bool are_measured;
};

/* Close them even if this fails. */
MUST_CHECK bool candidates_open(struct candidates *candidates,
                                const struct cluster_settings *settings, struct error *err);
/* Adds those of the settings, once the others are measured. */
void candidates_suppose(struct candidates *candidates, const struct supposed_workers *supposed);
void candidates_close(struct candidates *candidates);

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
