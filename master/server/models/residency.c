#include "master/server/models/residency.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/units.h"
#include "master/server/models/entry.h"
#include "master/server/service/client.h"

/* How often a waiting call looks whether its client is there. */
enum { WATCH_NS = 100 * 1000 * 1000 };

/* Unless they take it themselves, the functions here run under the catalogue's lock. */

static void move_to(struct catalogue_entry *entry, enum residence residence) {
    assert(residence == RESIDENCE_NONE || residence == entry->residence + 1);
    entry->residence = residence;
    entry->is_draining = false;
    pthread_cond_broadcast(&entry->catalogue->changed);
}

static bool is_resident(const struct catalogue_entry *entry) {
    return entry->residence >= RESIDENCE_LOADED;
}

static bool is_idle(const struct catalogue_entry *entry) {
    return entry->n_users == 0 && entry->n_owed == 0;
}

static void start_unloading(struct catalogue_entry *entry, const char *reason, const char *other) {
    assert(is_idle(entry));
    observer_notice(&entry->catalogue->settings.log, "unloading %s, %s%s", entry->source.name,
                    reason, other);
    move_to(entry, RESIDENCE_LEAVING);
    service_interrupt(entry->service);
}

static bool is_called_off(const struct catalogue_entry *entry) {
    return entry->catalogue->is_stopping || (!entry->is_wanted && !entry->n_waiting);
}

static bool should_go_first(const struct catalogue_entry *a, const struct catalogue_entry *b) {
    if (a->residence != b->residence)
        return a->residence == RESIDENCE_LEAVING;
    if (is_idle(a) != is_idle(b))
        return is_idle(a);
    if (a->is_draining != b->is_draining)
        return a->is_draining;
    return a->summary.used_at < b->summary.used_at;
}

/* Whether any had. */
static bool forget_those_that_left(const struct catalogue *catalogue) {
    bool has_any = false;
    for (struct catalogue_entry *each = catalogue->first; each; each = each->next) {
        has_any |= each->has_just_left;
        each->has_just_left = false;
    }
    return has_any;
}

/* Waits until one other model has gone. False if there is none, or the load is called off. */
static bool make_room(struct catalogue_entry *entry) {
    struct catalogue *catalogue = entry->catalogue;
    bool has_room;
    while (!(has_room = forget_those_that_left(catalogue)) && !is_called_off(entry)) {
        struct catalogue_entry *next = NULL;
        for (struct catalogue_entry *each = catalogue->first; each; each = each->next)
            if (is_resident(each) && (!next || should_go_first(each, next)))
                next = each;
        if (!next)
            break;
        if (next->residence == RESIDENCE_LOADED && is_idle(next)) {
            start_unloading(next, "to make room for ", entry->source.name);
        } else if (next->residence == RESIDENCE_LOADED && !next->is_draining) {
            observer_notice(&catalogue->settings.log, "%s waits for %s to finish its answers",
                            entry->source.name, next->source.name);
            next->is_draining = true;
        }
        pthread_cond_wait(&catalogue->changed, &catalogue->lock);
    }
    for (struct catalogue_entry *each = catalogue->first; each; each = each->next)
        each->is_draining = false;
    pthread_cond_broadcast(&catalogue->changed);
    return has_room;
}

static size_t count_resident(const struct catalogue *catalogue) {
    size_t count = 0;
    for (const struct catalogue_entry *each = catalogue->first; each; each = each->next)
        count += is_resident(each);
    return count;
}

/* A load that nobody needs any more ends as an interrupted one does. */
static bool call_off(struct catalogue_entry *entry) {
    service_interrupt(entry->service);
    return false;
}

/* It takes the lock. */
static bool wait_for_place(struct catalogue_entry *entry, struct error *err) {
    struct catalogue *catalogue = entry->catalogue;
    const size_t most = catalogue->settings.max_loaded;
    pthread_mutex_lock(&catalogue->lock);
    forget_those_that_left(catalogue);
    while (most && count_resident(catalogue) >= most && make_room(entry))
        continue;
    const bool ok = !is_called_off(entry) || call_off(entry);
    pthread_mutex_unlock(&catalogue->lock);
    return ok || fail(err, "interrupted");
}

/* These two are for the cluster, and take the lock. */
static bool unload_sibling(void *context) {
    struct catalogue_entry *entry = context;
    pthread_mutex_lock(&entry->catalogue->lock);
    const bool has_room = make_room(entry) || (is_called_off(entry) && call_off(entry));
    pthread_mutex_unlock(&entry->catalogue->lock);
    return has_room;
}

static uint64_t siblings_bytes(void *context, const char *device) {
    const struct catalogue_entry *entry = context;
    uint64_t bytes = 0;
    pthread_mutex_lock(&entry->catalogue->lock);
    for (const struct catalogue_entry *each = entry->catalogue->first; each; each = each->next)
        if (each != entry && (is_resident(each) || (each->has_just_left && !is_resident(entry))))
            bytes += monitor_held_bytes(service_monitor(each->service), device) +
                     (strcmp(device, NODE_LOCAL) == 0 ? each->draft_bytes : 0);
    pthread_mutex_unlock(&entry->catalogue->lock);
    return bytes;
}

/* It takes the lock. */
static struct served *open_model(struct catalogue_entry *entry, uint64_t *stamp,
                                 struct error *err) {
    char path[PATH_MAX];
    pthread_mutex_lock(&entry->catalogue->lock);
    struct model_source source = entry->source;
    source.path = memcpy(path, source.path, sizeof path);
    pthread_mutex_unlock(&entry->catalogue->lock);
    *stamp = summary_stamp(path);
    return entry->catalogue->settings.host.open(&source, err);
}

static void note_loaded(struct catalogue_entry *entry, struct served *served,
                        const struct cluster *draft_cluster) {
    struct catalogue *catalogue = entry->catalogue;
    const struct cluster_node *draft = draft_cluster ? cluster_node(draft_cluster, 0) : NULL;
    entry->served = served;
    entry->draft_bytes = draft ? draft->weight_bytes + draft->cache_bytes + draft->work_bytes : 0;
    entry->n_owed = entry->n_waiting;
    entry->n_attempts++;
    entry->summary.has_failed = false;
    if (catalogue->settings.is_pinned) {
        snprintf(entry->summary.name, sizeof entry->summary.name, "%s", served->name);
        summary_read_model(&entry->summary, served->model,
                           model_info(served->model)->is_encoder ? served->pooling : POOLING_NONE);
    }
    catalogue->has_started = true;
    move_to(entry, RESIDENCE_LOADED);
}

/* It takes the lock. */
static bool load(struct catalogue_entry *entry, struct served *served, uint64_t stamp,
                 struct error *err) {
    struct catalogue *catalogue = entry->catalogue;
    struct model_load load = {.service = entry->service,
                              .saving = catalogue->settings.saving,
                              .server_started_at = catalogue->started_at};
    if (!catalogue->settings.is_pinned)
        load.siblings = (struct siblings){
            .held_bytes = siblings_bytes, .unload_one = unload_sibling, .context = entry};
    pthread_mutex_lock(&catalogue->planning_lock);
    const bool ok =
        wait_for_place(entry, err) && catalogue->settings.host.load(served, &load, err) &&
        observer_check(&(struct observer){.interrupted = service_interrupted(entry->service)},
                       err) &&
        service_start(entry->service, load.cluster, load.scheduler, served->n_parallel, err);
    if (ok) {
        pthread_mutex_lock(&catalogue->lock);
        entry->loaded_stamp = stamp;
        note_loaded(entry, served, load.draft_cluster);
        pthread_mutex_unlock(&catalogue->lock);
    } else {
        catalogue->settings.host.unload(served);
    }
    pthread_mutex_unlock(&catalogue->planning_lock);
    return ok;
}

static void ring_if_ended(struct catalogue *catalogue) {
    for (const struct catalogue_entry *each = catalogue->first; each; each = each->next)
        if (each->residence != RESIDENCE_NONE)
            return;
    if (catalogue->is_stopping)
        doorbell_ring(catalogue->ended);
}

static void note_failure(struct catalogue_entry *entry, const struct error *cause) {
    struct catalogue *catalogue = entry->catalogue;
    if (catalogue->settings.is_pinned)
        catalogue->is_stopping = true;
    else if (observer_flag_is_set(service_interrupted(entry->service)))
        return;
    else
        observer_notice(&catalogue->settings.user, "error: cannot load %s: %s", entry->source.name,
                        cause->message);
    entry->failure = *cause;
    entry->summary.has_failed = true;
    entry->n_attempts++;
}

/* A model's thread. When the server stops, slow clients may still hold the model, which is then
 * closed with the catalogue. */
static void *reside(void *argument) {
    struct catalogue_entry *entry = argument;
    struct catalogue *catalogue = entry->catalogue;
    const struct model_host *host = &catalogue->settings.host;
    struct error err;
    uint64_t stamp;
    struct served *served = open_model(entry, &stamp, &err);
    const bool has_loaded = served && load(entry, served, stamp, &err);
    if (has_loaded) {
        service_run(entry->service);
        host->unload(served);
    }
    pthread_mutex_lock(&catalogue->lock);
    if (!has_loaded)
        note_failure(entry, &err);
    if (!catalogue->is_stopping)
        service_reset(entry->service, PHASE_UNLOADED);
    if (served && entry->n_users == 0) {
        host->close(served);
        entry->served = NULL;
    }
    entry->has_just_left |= has_loaded;
    entry->is_wanted = false;
    move_to(entry, RESIDENCE_NONE);
    ring_if_ended(catalogue);
    pthread_mutex_unlock(&catalogue->lock);
    return NULL;
}

static bool start_loading(struct catalogue_entry *entry, struct error *err) {
    thread_join(&entry->thread);
    if (!thread_start(&entry->thread, reside, entry, err))
        return false;
    service_reset(entry->service, PHASE_LOADING);
    entry->summary.used_at = clock_seconds();
    move_to(entry, RESIDENCE_COMING);
    return true;
}

bool residency_start(struct catalogue *catalogue, struct error *err) {
    bool ok = true;
    pthread_mutex_lock(&catalogue->lock);
    for (struct catalogue_entry *each = catalogue->first; ok && each; each = each->next)
        if (each->source.loads_at_start && each->is_model)
            ok = each->is_wanted = start_loading(each, err);
    catalogue->has_started = !catalogue->settings.is_pinned;
    pthread_mutex_unlock(&catalogue->lock);
    return ok;
}

bool residency_interrupt(struct catalogue *catalogue) {
    bool has_heeded = true;
    pthread_mutex_lock(&catalogue->lock);
    const bool is_first = !catalogue->is_stopping;
    catalogue->is_stopping = true;
    for (const struct catalogue_entry *each = catalogue->first; each; each = each->next)
        if (each->residence != RESIDENCE_NONE)
            has_heeded &= service_interrupt(each->service);
    pthread_cond_broadcast(&catalogue->changed);
    ring_if_ended(catalogue);
    pthread_mutex_unlock(&catalogue->lock);
    return has_heeded || is_first;
}

int residency_end_descriptor(const struct catalogue *catalogue) {
    return doorbell_descriptor(catalogue->ended);
}

bool residency_check_end(struct catalogue *catalogue, struct error *err) {
    pthread_mutex_lock(&catalogue->lock);
    const struct catalogue_entry *pinned = catalogue->settings.is_pinned ? catalogue->first : NULL;
    const bool ok =
        !pinned || !pinned->summary.has_failed || fail(err, "%s", pinned->failure.message);
    pthread_mutex_unlock(&catalogue->lock);
    return ok;
}

bool residency_autoloads(const struct catalogue *catalogue) {
    return catalogue->settings.autoloads;
}

/* One whose file has gone can still answer. */
static bool is_outdated(const struct catalogue_entry *entry) {
    const uint64_t stamp =
        entry->catalogue->settings.is_pinned ? 0 : summary_stamp(entry->source.path);
    return stamp && stamp != entry->loaded_stamp;
}

static bool try_hold(struct call *call, bool is_owed) {
    struct catalogue_entry *entry = call->entry;
    if (entry->residence != RESIDENCE_LOADED ||
        (!is_owed && (entry->is_draining || is_outdated(entry))))
        return false;
    entry->n_users++;
    entry->summary.used_at = clock_seconds();
    call->served = entry->served;
    return true;
}

bool residency_try_hold(struct call *call) {
    pthread_mutex_lock(&call->catalogue->lock);
    const bool ok = try_hold(call, false);
    pthread_mutex_unlock(&call->catalogue->lock);
    return ok;
}

static void wait_a_moment(struct catalogue *catalogue) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += WATCH_NS;
    deadline.tv_sec += deadline.tv_nsec / 1000000000;
    deadline.tv_nsec %= 1000000000;
    pthread_cond_timedwait(&catalogue->changed, &catalogue->lock, &deadline);
}

/* Does what brings the call's model nearer, or refuses the call. */
static bool go_on_waiting(struct call *call, bool may_load, bool has_tried) {
    struct catalogue_entry *entry = call->entry;
    struct error err;
    if (call->catalogue->is_stopping)
        return call_refuse(call, HTTP_UNAVAILABLE, "the server is stopping");
    if (has_tried)
        return call_refuse(call, HTTP_SERVER_ERROR, "cannot load %s: %s", entry->source.name,
                           entry->failure.message);
    if (client_has_left(call->socket))
        return call_refuse(call, HTTP_CLIENT_LEFT, "the client has closed the connection");
    if (entry->residence == RESIDENCE_LOADED && is_idle(entry) && is_outdated(entry))
        start_unloading(entry, "as its file has changed", "");
    if (entry->residence != RESIDENCE_NONE)
        return true;
    if (!may_load)
        return call_refuse(call, HTTP_BAD_REQUEST, "%s is not loaded; POST /models/load loads it",
                           entry->source.name);
    return start_loading(entry, &err) || call_refuse(call, HTTP_UNAVAILABLE, "%s", err.message);
}

static bool wait_for_load(struct call *call, bool may_load) {
    struct catalogue_entry *entry = call->entry;
    const size_t n_attempts = entry->n_attempts;
    bool is_owed = false, ok;
    entry->n_waiting++;
    while (!(ok = try_hold(call, is_owed)) &&
           go_on_waiting(call, may_load, entry->n_attempts != n_attempts)) {
        wait_a_moment(call->catalogue);
        is_owed = entry->n_attempts != n_attempts && entry->residence == RESIDENCE_LOADED;
    }
    entry->n_waiting--;
    entry->n_owed -= is_owed;
    pthread_cond_broadcast(&call->catalogue->changed);
    return ok;
}

bool residency_hold(struct call *call, bool may_load) {
    const struct catalogue_entry *entry = call->entry;
    pthread_mutex_lock(&call->catalogue->lock);
    const bool ok =
        entry->n_waiting < entry->source.n_parallel + call->catalogue->settings.max_queued
            ? wait_for_load(call, may_load)
            : call_refuse(call, HTTP_TOO_MANY,
                          "the queue is full, with %zu request%s; try again soon", entry->n_waiting,
                          plural(entry->n_waiting));
    pthread_mutex_unlock(&call->catalogue->lock);
    return ok;
}

bool residency_hold_header(struct call *call) {
    struct catalogue_entry *entry = call->entry;
    if (residency_try_hold(call))
        return true;
    struct error err;
    uint64_t stamp;
    pthread_mutex_lock(&entry->header_lock);
    if (!entry->header)
        entry->header = open_model(entry, &stamp, &err);
    entry->n_header_users += entry->header != NULL;
    call->served = entry->header;
    pthread_mutex_unlock(&entry->header_lock);
    call->service = NULL;
    return call->served || call_refuse(call, HTTP_SERVER_ERROR, "%s", err.message);
}

static void let_go_of_header(struct catalogue_entry *entry) {
    pthread_mutex_lock(&entry->header_lock);
    if (--entry->n_header_users == 0) {
        entry->catalogue->settings.host.close(entry->header);
        entry->header = NULL;
    }
    pthread_mutex_unlock(&entry->header_lock);
}

void residency_let_go(struct call *call) {
    struct catalogue_entry *entry = call->entry;
    if (call->served && !call->service) {
        let_go_of_header(entry);
    } else if (call->served) {
        pthread_mutex_lock(&call->catalogue->lock);
        entry->summary.used_at = clock_seconds();
        if (--entry->n_users == 0)
            pthread_cond_broadcast(&call->catalogue->changed);
        pthread_mutex_unlock(&call->catalogue->lock);
    }
    call->served = NULL;
}

static bool unload(struct call *call) {
    struct catalogue_entry *entry = call->entry;
    if (call->catalogue->settings.is_pinned)
        return call_refuse(call, HTTP_BAD_REQUEST,
                           "this server was started for one model, which stays loaded; "
                           "--models-dir gives it several");
    const size_t n_calls = entry->n_users + entry->n_waiting;
    if (n_calls > 0)
        return call_refuse(call, HTTP_CONFLICT,
                           "%s is busy with %zu request%s; try again once it is idle",
                           entry->source.name, n_calls, plural(n_calls));
    if (entry->residence == RESIDENCE_COMING)
        return call_refuse(call, HTTP_CONFLICT, "%s is still loading; try again once it is idle",
                           entry->source.name);
    if (entry->residence == RESIDENCE_LOADED)
        start_unloading(entry, "as a client has asked", "");
    while (entry->residence == RESIDENCE_LEAVING)
        pthread_cond_wait(&call->catalogue->changed, &call->catalogue->lock);
    return true;
}

bool residency_unload(struct call *call) {
    pthread_mutex_lock(&call->catalogue->lock);
    const bool ok = unload(call);
    pthread_mutex_unlock(&call->catalogue->lock);
    return ok;
}
