#include "master/cluster/membership/membership.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "master/cluster/membership/entry.h"
#include "master/cluster/membership/profile.h"

enum { LONGEST_WAIT_MS = 100 };

bool membership_init(struct membership *membership, struct candidates *candidates,
                     const struct cluster_settings *settings, const struct model_info *model,
                     struct error *err) {
    *membership =
        (struct membership){.candidates = candidates,
                            .settings = settings,
                            .model = model,
                            .entries = calloc(candidates->capacity + settings->supposed.count,
                                              sizeof *membership->entries)};
    if (!membership->entries)
        return fail_no_memory(err);
    membership->reconnected = doorbell_new(err);
    return membership->reconnected && joining_start(membership, err);
}

void membership_clear(struct membership *membership) {
    if (!membership->entries)
        return;
    joining_stop(membership);
    for (size_t id = 0; id < membership->candidates->count; id++) {
        reconnector_free(membership->entries[id].reconnector);
        keys_wipe(&membership->entries[id].origin.keys);
    }
    doorbell_free(membership->reconnected);
    free(membership->entries);
    *membership = (struct membership){0};
}

enum member_state entry_tell(struct membership *membership, size_t id, enum member_event event) {
    struct member *member = &membership->entries[id].member;
    const enum member_state before = member->state;
    member_handle(member, event, clock_seconds());
    for (size_t i = 0; member->state != before && i < membership->candidates->count; i++)
        if (candidates_owner(membership->candidates, i) == id)
            candidate_at(membership, i)->is_out = member->state != MEMBER_ACTIVE;
    return member->state;
}

void membership_tell_all(struct membership *membership, enum member_event event) {
    assert(event == MEMBER_NEEDED || event == MEMBER_RESTED || event == MEMBER_PROGRESSED);
    for (size_t id = 0; id < membership->candidates->count; id++)
        entry_tell(membership, id, event);
}

static void announce_loss(const struct membership *membership, size_t id) {
    const struct observer user = cluster_user(membership->settings);
    observer_notice(&user, "lost %s", membership->entries[id].cause.message);
}

void membership_lose(struct membership *membership, size_t id, const struct error *cause) {
    struct entry *entry = &membership->entries[id];
    entry_tell(membership, id, MEMBER_LOST);
    entry->cause = *cause;
    entry->lost_at = clock_seconds();
    if (member_keeps_failing(&entry->member))
        error_set(&entry->cause, "%s (%u times running, so it is left out for %.0f s)",
                  cause->message, entry->member.n_losses,
                  entry->member.excluded_until - clock_seconds());
    announce_loss(membership, id);
    entry->origin = *remote_device_origin(candidate_at(membership, id)->device);
    candidate_close(candidate_at(membership, id));
}

void membership_retire(struct membership *membership, size_t id, const struct error *cause) {
    entry_tell(membership, id, MEMBER_BROKE);
    membership->entries[id].cause = *cause;
    announce_loss(membership, id);
}

void membership_suspect(struct membership *membership, size_t id, struct range units,
                        const struct error *cause) {
    membership->entries[id].member.nan_units = units;
    membership->entries[id].cause = *cause;
    entry_tell(membership, id, MEMBER_GAVE_NAN);
}

const struct candidate *membership_explain_nan(struct membership *membership, struct range units) {
    for (size_t id = 0; id < membership->candidates->count; id++)
        if (ranges_overlap(membership->entries[id].member.nan_units, units)) {
            entry_tell(membership, id, MEMBER_NAN_EXPLAINED);
            return candidate_at(membership, id);
        }
    return NULL;
}

static bool is_alive(struct membership *membership, size_t id, bool is_needed) {
    struct candidate *candidate = candidate_at(membership, id);
    struct error cause;
    if (!candidate_is_worker(candidate) ||
        candidate->device->ops->check(candidate->device, is_needed, &cause))
        return true;
    error_prefix(&cause, "%s", candidate->info.name);
    membership_lose(membership, id, &cause);
    return false;
}

bool membership_check(struct membership *membership, bool are_needed) {
    bool has_lost = false;
    for (size_t id = 0; id < membership->candidates->count; id++)
        has_lost |= !is_alive(membership, id, are_needed);
    return has_lost;
}

void membership_check_spares(struct membership *membership, bool are_needed) {
    for (size_t id = 0; id < membership->candidates->count; id++)
        if (!candidates_is_device_used(membership->candidates, id))
            is_alive(membership, id, are_needed);
}

/* The old figures stand unless it is other hardware, so that the old plan can return too. */
static void adopt(struct membership *membership, size_t id, struct device *device) {
    struct candidate *candidate = candidate_at(membership, id);
    const bool is_known = candidate->profile.speed.read_bytes_per_s > 0 &&
                          backend_info_is_alike(&candidate->info.hardware, &device->info.hardware);
    memcpy(device->info.name, candidate->info.name, sizeof device->info.name);
    candidate->info = device->info;
    candidate->device = device;
    entry_tell(membership, id, MEMBER_RECONNECTED);
    if (!is_known) /* a worker's failure shows in its check, and an interrupt leaves defaults */
        (void)!profile_worker(membership->candidates, id, membership->model, membership->settings,
                              &(struct error){""});
    is_alive(membership, id, false);
}

static void look_for(struct membership *membership, size_t id) {
    struct entry *entry = &membership->entries[id];
    if (!entry->reconnector)
        entry->reconnector = reconnector_new(&entry->origin, &membership->settings->remote,
                                             membership->reconnected, &(struct error){""});
    struct device *device = entry->reconnector ? reconnector_take(entry->reconnector) : NULL;
    if (!device)
        return;
    reconnector_free(entry->reconnector);
    entry->reconnector = NULL;
    if (joining_forget_twin(membership, id, device->info.worker))
        device_free(device);
    else
        adopt(membership, id, device);
}

bool membership_admit(struct membership *membership) {
    const struct observer user = cluster_user(membership->settings);
    doorbell_reset(membership->reconnected);
    bool has_admitted = joining_advance(membership);
    for (size_t id = 0; id < membership->candidates->count; id++) {
        const struct member *member = &membership->entries[id].member;
        if (entry_tell(membership, id, MEMBER_TICK) == MEMBER_ABSENT &&
            !membership_is_missing(membership, id))
            look_for(membership, id);
        if (member->state != MEMBER_RETURNING)
            continue;
        if (member->n_losses)
            observer_notice(&user, "%s is back", candidate_at(membership, id)->info.name);
        entry_tell(membership, id, MEMBER_ADMITTED);
        has_admitted = true;
    }
    return has_admitted;
}

bool membership_expects(const struct membership *membership, double deadline) {
    for (size_t id = 0; id < membership->candidates->count; id++)
        if (member_may_return(&membership->entries[id].member, deadline))
            return true;
    return membership->discovery;
}

bool membership_wait(struct membership *membership, double deadline) {
    const double seconds = deadline - clock_seconds();
    if (seconds > 0)
        doorbell_wait(membership->reconnected, (int)fmin(ceil(seconds * 1000), LONGEST_WAIT_MS));
    return seconds > 0;
}

bool membership_is_missing(const struct membership *membership, size_t id) {
    return membership->entries[id].kind == ENTRY_MISSING;
}

const char *membership_cause(const struct membership *membership, size_t id) {
    return candidate_at(membership, id)->is_out ? membership->entries[id].cause.message : "";
}

void membership_describe_absent(const struct membership *membership, bool with_causes,
                                struct buffer *text) {
    for (size_t id = 0, n_named = 0; id < membership->candidates->count; id++) {
        const struct entry *entry = &membership->entries[id];
        const char *name = candidate_at(membership, id)->info.name;
        if (entry->member.state == MEMBER_ACTIVE || entry->kind == ENTRY_FORGOTTEN)
            continue;
        struct error refusal;
        if (!with_causes)
            buffer_printf(text, "%s%s", n_named++ ? ", " : "", name);
        else if (entry->reconnector && reconnector_was_refused(entry->reconnector, &refusal))
            buffer_printf(text, "%s: %s\n", name, refusal.message);
        else
            buffer_printf(text, "%s\n", entry->cause.message);
    }
}
