#include "master/cluster/roster.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/platform.h"
#include "kernels/numbers.h"
#include "master/cluster/scout.h"
#include "master/cluster/survey.h"

enum { LOSSES_TO_BENCH = 3, FIRST_BENCH_S = 60, MAX_DOUBLINGS = 6, LONGEST_WAIT_MS = 100 };

struct standing {
    struct remote_origin origin; /* of a worker that is lost */
    struct scout *scout;
    struct error cause; /* why it is out */
    uint32_t n_losses;  /* since a request last got further */
    uint32_t n_benchings;
    double benched_until;
    struct range nan_units;
};

bool roster_init(struct roster *roster, struct candidates *candidates,
                 const struct cluster_settings *settings, const struct model_info *model,
                 struct error *err) {
    *roster = (struct roster){candidates, settings, model,
                              .standings = calloc(candidates->count, sizeof *roster->standings)};
    if (!roster->standings)
        return fail_no_memory(err);
    roster->count = candidates->count;
    roster->news = doorbell_new(err);
    return roster->news;
}

void roster_clear(struct roster *roster) {
    for (size_t i = 0; i < roster->count; i++) {
        scout_free(roster->standings[i].scout);
        keys_wipe(&roster->standings[i].origin.keys);
    }
    doorbell_free(roster->news);
    free(roster->standings);
    *roster = (struct roster){0};
}

static struct candidate *candidate_at(const struct roster *roster, size_t index) {
    return &roster->candidates->items[index];
}

static void mark_out(struct roster *roster, size_t index, bool is_out) {
    for (size_t i = 0; i < roster->count; i++)
        if (candidates_owner(roster->candidates, i) == index)
            candidate_at(roster, i)->is_out = is_out;
}

static void bench(struct standing *standing) {
    const int n_doublings = (int)min_size(standing->n_benchings++, MAX_DOUBLINGS);
    standing->benched_until = clock_seconds() + ldexp(FIRST_BENCH_S, n_doublings);
}

void roster_lose(struct roster *roster, size_t index, const struct error *cause) {
    struct standing *standing = &roster->standings[index];
    const struct observer user = cluster_user(roster->settings);
    standing->cause = *cause;
    if (++standing->n_losses >= LOSSES_TO_BENCH) {
        bench(standing);
        error_set(&standing->cause, "%s (%u times running, so it is left out for %.0f s)",
                  cause->message, standing->n_losses, standing->benched_until - clock_seconds());
    }
    observer_notice(&user, "lost %s", standing->cause.message);
    standing->origin = *remote_device_origin(candidate_at(roster, index)->device);
    candidate_close(candidate_at(roster, index));
    mark_out(roster, index, true);
}

void roster_retire(struct roster *roster, size_t index, const struct error *cause) {
    const struct observer user = cluster_user(roster->settings);
    observer_notice(&user, "lost %s", cause->message);
    roster->standings[index].cause = *cause;
    roster->standings[index].benched_until = INFINITY;
    mark_out(roster, index, true);
}

static bool is_alive(struct roster *roster, size_t index, bool is_needed) {
    struct candidate *candidate = candidate_at(roster, index);
    struct error cause;
    if (!candidate_is_worker(candidate) ||
        candidate->device->ops->check(candidate->device, is_needed, &cause))
        return true;
    error_prefix(&cause, "%s", candidate->info.name);
    roster_lose(roster, index, &cause);
    return false;
}

bool roster_check(struct roster *roster, bool are_needed) {
    bool has_lost = false;
    for (size_t i = 0; i < roster->count; i++)
        has_lost |= !is_alive(roster, i, are_needed);
    return has_lost;
}

static bool is_device_used(const struct roster *roster, size_t index) {
    for (size_t i = 0; i < roster->count; i++)
        if (candidates_owner(roster->candidates, i) == index && candidate_at(roster, i)->is_used)
            return true;
    return false;
}

void roster_check_spares(struct roster *roster) {
    for (size_t i = 0; i < roster->count; i++)
        if (!is_device_used(roster, i))
            is_alive(roster, i, false);
}

/* A worker that fails here fails its next check too. */
void roster_release_unused(struct roster *roster) {
    for (size_t i = 0; i < roster->count; i++) {
        struct candidate *candidate = candidate_at(roster, i);
        struct error err;
        if (!is_device_used(roster, i) && candidate->holding.is_touched &&
            candidate->device->ops->release(candidate->device, NULL, 0, &err))
            candidate_forget_holding(candidate);
    }
}

void roster_forgive(struct roster *roster, bool have_worked) {
    for (size_t i = 0; i < roster->count; i++) {
        if (candidate_at(roster, i)->is_out)
            continue;
        roster->standings[i].n_losses = 0;
        if (have_worked)
            roster->standings[i].n_benchings = 0;
    }
}

void roster_pardon(struct roster *roster) {
    for (struct standing *each = roster->standings; each < roster->standings + roster->count;
         each++)
        if (each->n_losses >= LOSSES_TO_BENCH) {
            each->n_losses = 1;
            each->benched_until = 0;
        }
}

void roster_suspect(struct roster *roster, size_t index, struct range units,
                    const struct error *cause) {
    struct standing *standing = &roster->standings[index];
    standing->cause = *cause;
    standing->nan_units = units;
    bench(standing);
    mark_out(roster, index, true);
}

const struct candidate *roster_acquit(struct roster *roster, struct range units) {
    for (size_t i = 0; i < roster->count; i++) {
        struct standing *standing = &roster->standings[i];
        if (!ranges_overlap(standing->nan_units, units))
            continue;
        standing->nan_units = (struct range){0};
        standing->benched_until = 0;
        standing->n_benchings--;
        return candidate_at(roster, i);
    }
    return NULL;
}

/* The old figures stand unless it is other hardware, so that the old plan can return too. */
static bool adopt(struct roster *roster, size_t index, struct device *device) {
    struct candidate *candidate = candidate_at(roster, index);
    const bool is_known = candidate->profile.speed.read_bytes_per_s > 0 &&
                          backend_info_is_alike(&candidate->info.hardware, &device->info.hardware);
    memcpy(device->info.name, candidate->info.name, sizeof device->info.name);
    candidate->info = device->info;
    candidate->device = device;
    if (!is_known) /* a worker's failure shows in its check, and an interrupt leaves defaults */
        (void)!survey_worker(candidate, roster->model, roster->settings, &(struct error){""});
    return is_alive(roster, index, false);
}

static bool find_worker(struct roster *roster, size_t index) {
    struct standing *standing = &roster->standings[index];
    if (!standing->scout)
        standing->scout = scout_new(&standing->origin, &roster->settings->remote, roster->news,
                                    &(struct error){""});
    struct device *device = standing->scout ? scout_take(standing->scout) : NULL;
    if (!device)
        return false;
    scout_free(standing->scout);
    standing->scout = NULL;
    return adopt(roster, index, device);
}

void roster_recount_memory(struct roster *roster) {
    for (struct candidate *each = candidate_at(roster, 0);
         each < candidate_at(roster, roster->count); each++)
        if (candidate_is_worker(each)) {
            each->info.hardware.free_bytes = each->device->info.hardware.free_bytes;
            each->info.others_bytes = each->device->info.others_bytes;
        }
    const uint64_t free_bytes =
        min_size(roster->candidates->master->info.hardware.free_bytes, platform_available_bytes());
    for (size_t i = 0; !candidate_at(roster, 0)->holding.weights.size && i < roster->count; i++)
        if (candidate_at(roster, i)->is_master)
            candidate_at(roster, i)->info.hardware.free_bytes = free_bytes;
}

bool roster_is_shared(const struct roster *roster) {
    for (size_t i = 0; i < roster->count; i++)
        if (candidate_at(roster, i)->info.others_bytes > 0)
            return true;
    return false;
}

bool roster_has_freed_memory(const struct roster *roster) {
    for (size_t i = 0; i < roster->count; i++) {
        const struct candidate *each = candidate_at(roster, i);
        if (each->device && each->device->info.others_bytes < each->info.others_bytes)
            return true;
    }
    return false;
}

bool roster_gather(struct roster *roster) {
    const struct observer user = cluster_user(roster->settings);
    bool has_news = false;
    doorbell_reset(roster->news);
    for (size_t i = 0; i < roster->count; i++) {
        struct standing *standing = &roster->standings[i];
        struct candidate *candidate = candidate_at(roster, i);
        if (!candidate->is_out || candidates_owner(roster->candidates, i) != i ||
            clock_seconds() < standing->benched_until ||
            (!candidate->device && !find_worker(roster, i)))
            continue;
        if (standing->n_losses)
            observer_notice(&user, "%s is back", candidate->info.name);
        *standing->cause.message = '\0';
        standing->nan_units = (struct range){0};
        mark_out(roster, i, false);
        has_news = true;
    }
    return has_news;
}

bool roster_expects(const struct roster *roster, double deadline) {
    for (size_t i = 0; i < roster->count; i++)
        if (!candidate_at(roster, i)->device && roster->standings[i].benched_until < deadline)
            return true;
    return false;
}

bool roster_wait(struct roster *roster, double deadline) {
    const double seconds = deadline - clock_seconds();
    if (seconds > 0)
        doorbell_wait(roster->news, (int)fmin(ceil(seconds * 1000), LONGEST_WAIT_MS));
    return seconds > 0;
}

const char *roster_cause(const struct roster *roster, size_t index) {
    return candidate_at(roster, index)->is_out ? roster->standings[index].cause.message : "";
}

void roster_describe_absent(const struct roster *roster, bool with_causes, struct buffer *text) {
    for (size_t i = 0, n_named = 0; i < roster->count; i++) {
        const struct standing *standing = &roster->standings[i];
        const char *name = candidate_at(roster, i)->info.name;
        if (!*standing->cause.message)
            continue;
        struct error refusal;
        if (!with_causes)
            buffer_printf(text, "%s%s", n_named++ ? ", " : "", name);
        else if (standing->scout && scout_was_refused(standing->scout, &refusal))
            buffer_printf(text, "%s: %s\n", name, refusal.message);
        else
            buffer_printf(text, "%s\n", standing->cause.message);
    }
}
