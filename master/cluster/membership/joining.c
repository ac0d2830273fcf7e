/* Takes in workers that the cluster has never met.
 *
 * There are two sorts. A listed worker that was down at the start is *missing*: it has an entry,
 * which keeps its place in the list's order. A worker that discovery announces is a *sighting*, and
 * gets an entry only once it has proved its key, so strangers take no places. Either way a newcomer
 * (newcomer.h) seeks and measures it in the background, and this file only looks at the outcome.
 *
 * An address does not tell one worker from another, but the number that each draws at its start
 * does. Whichever of two addresses reaches a worker second is given up. Such a sighting rests until
 * its twin is lost, and then may be the way back to it.
 *
 * From then on a found worker is lost and sought like any other. But machines that get their
 * addresses by DHCP would fill the table, so one that is absent, unannounced and in no plan is
 * forgotten after --rpc-wait, and the next to join takes its place. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/units.h"
#include "master/cluster/discovery/discovery.h"
#include "master/cluster/membership/entry.h"
#include "master/cluster/membership/learning.h"

#define LONGEST_SETTLING_S 5
#define NO_ENTRY SIZE_MAX

struct sighting {
    struct endpoint endpoint;
    struct newcomer *newcomer; /* NULL while it rests */
    uint64_t twin;             /* the worker that it led to, if an entry had that already */
    bool lacks_room, is_reported;
};

static size_t n_entries(const struct membership *membership) {
    return membership->candidates->count;
}

static struct sighting *sightings_of(const struct membership *membership, size_t *count) {
    *count = BUFFER_COUNT(&membership->sightings, struct sighting);
    return BUFFER_ITEMS(&membership->sightings, struct sighting);
}

static bool is_same_endpoint(const struct endpoint *a, const struct endpoint *b) {
    return a->port == b->port && strcmp(a->host, b->host) == 0;
}

static bool is_among(const struct buffer *endpoints, const struct endpoint *endpoint) {
    for (size_t i = 0; i < BUFFER_COUNT(endpoints, struct endpoint); i++)
        if (is_same_endpoint(&BUFFER_ITEMS(endpoints, struct endpoint)[i], endpoint))
            return true;
    return false;
}

static const struct remote_origin *origin_of(const struct membership *membership, size_t id) {
    const struct candidate *candidate = candidate_at(membership, id);
    return candidate_is_worker(candidate) ? remote_device_origin(candidate->device)
                                          : &membership->entries[id].origin;
}

static bool has_entry_at(const struct membership *membership, const struct endpoint *endpoint) {
    for (size_t id = 0; id < n_entries(membership); id++)
        if (membership->entries[id].kind != ENTRY_FORGOTTEN &&
            is_same_endpoint(&origin_of(membership, id)->endpoint, endpoint))
            return true;
    return false;
}

/* The entry that has that device of a worker, or keeps it in quarantine. */
static size_t find_holder(const struct membership *membership, uint64_t worker, uint32_t index) {
    for (size_t id = 0; id < n_entries(membership); id++) {
        const struct entry *entry = &membership->entries[id];
        if (entry->kind != ENTRY_FORGOTTEN && entry->member.state != MEMBER_ABSENT && worker &&
            candidate_at(membership, id)->info.worker == worker &&
            origin_of(membership, id)->index == index)
            return id;
    }
    return NO_ENTRY;
}

static void forget(struct membership *membership, size_t id) {
    struct entry *entry = &membership->entries[id];
    assert(!candidate_at(membership, id)->device);
    reconnector_free(entry->reconnector);
    newcomer_free(entry->newcomer);
    keys_wipe(&entry->origin.keys);
    *entry = (struct entry){.member.state = MEMBER_RETIRED, .kind = ENTRY_FORGOTTEN};
    candidate_at(membership, id)->is_listed = false;
}

bool joining_forget_twin(struct membership *membership, size_t id, uint64_t worker) {
    const size_t twin = find_holder(membership, worker, membership->entries[id].origin.index);
    if (twin == NO_ENTRY)
        return false;
    const struct observer user = cluster_user(membership->settings);
    if (membership->entries[id].kind != ENTRY_FOUND) {
        observer_notice(&user, "%s and %s are the same worker, so it counts once",
                        candidate_at(membership, twin)->info.name,
                        candidate_at(membership, id)->info.name);
        membership->entries[twin].kind = ENTRY_LISTED;
    }
    forget(membership, id);
    return true;
}

static size_t find_place(const struct membership *membership) {
    for (size_t id = 0; id < n_entries(membership); id++)
        if (membership->entries[id].kind == ENTRY_FORGOTTEN &&
            !candidate_at(membership, id)->is_used)
            return id;
    return n_entries(membership) < membership->candidates->capacity ? n_entries(membership)
                                                                    : NO_ENTRY;
}

/* Its first device goes to `id`. False if there was no room for that one. */
static bool take_in(struct membership *membership, struct newcomer *newcomer, size_t id,
                    enum entry_kind kind) {
    const struct observer user = cluster_user(membership->settings);
    const struct remote_worker *worker = newcomer_worker(newcomer);
    const bool is_late = newcomer_state(newcomer, NULL) == NEWCOMER_MEASURED;
    for (size_t i = 0; i < worker->n_devices; i++, id = find_place(membership)) {
        if (id == NO_ENTRY) {
            observer_notice(&user, "%s is left out: at most %d devices can join",
                            worker->devices[i]->info.name, MAX_JOINED);
            return i > 0;
        }
        membership->candidates->count += id == n_entries(membership);
        *candidate_at(membership, id) = newcomer_take(newcomer, i);
        membership->entries[id] = (struct entry){.kind = kind};
        if (is_late)
            observer_notice(&user, "%s has joined", candidate_at(membership, id)->info.name);
    }
    return true;
}

/* The user hears of a refusal once, and again if its cause changes. */
static void note_refusal(struct membership *membership, struct entry *entry,
                         const struct error *cause) {
    const struct observer user = cluster_user(membership->settings);
    if (strcmp(entry->cause.message, cause->message) != 0)
        observer_notice(&user, "error: cannot take in %s", cause->message);
    entry->cause = *cause;
}

/* Returns whether it has joined. */
static bool advance_missing(struct membership *membership, size_t id) {
    struct entry *entry = &membership->entries[id];
    if (!entry->newcomer)
        entry->newcomer = newcomer_new(&membership->terms, &entry->origin.endpoint, true);
    struct newcomer *newcomer = entry->newcomer;
    struct error cause;
    const enum newcomer_state state =
        newcomer ? newcomer_state(newcomer, &cause) : NEWCOMER_UNTRIED;
    if (state == NEWCOMER_DOWN)
        entry->cause = cause;
    if (state == NEWCOMER_REFUSED)
        note_refusal(membership, entry, &cause);
    if ((state != NEWCOMER_CONNECTED && state != NEWCOMER_MEASURED) ||
        joining_forget_twin(membership, id, remote_worker_id(newcomer_worker(newcomer))))
        return false;
    if (state == NEWCOMER_CONNECTED) {
        newcomer_measure(newcomer);
        return false;
    }
    take_in(membership, newcomer, id, ENTRY_LISTED);
    newcomer_free(newcomer);
    return true;
}

/* It is announced for our key, so the user would wonder where it is. */
static void report_once(const struct membership *membership, struct sighting *sighting,
                        const struct error *cause) {
    const struct observer user = cluster_user(membership->settings);
    if (!sighting->is_reported && !sighting->twin)
        observer_notice(&user, "warning: cannot use the announced worker %s", cause->message);
    sighting->is_reported = true;
}

/* Returns whether it has joined, which it does in the state `goal`. */
static bool advance_sighting(struct membership *membership, struct sighting *sighting,
                             enum newcomer_state goal) {
    const bool rests = sighting->lacks_room
                           ? find_place(membership) == NO_ENTRY
                           : find_holder(membership, sighting->twin, 0) != NO_ENTRY;
    if (!sighting->newcomer && !rests)
        sighting->newcomer = newcomer_new(&membership->terms, &sighting->endpoint, false);
    struct newcomer *newcomer = sighting->newcomer;
    struct error cause;
    const enum newcomer_state state =
        newcomer ? newcomer_state(newcomer, &cause) : NEWCOMER_UNTRIED;
    if (state == NEWCOMER_DOWN || state == NEWCOMER_REFUSED)
        report_once(membership, sighting, &cause);
    if (state != NEWCOMER_CONNECTED && state != NEWCOMER_MEASURED)
        return false;
    sighting->twin = remote_worker_id(newcomer_worker(newcomer));
    const bool is_new = find_holder(membership, sighting->twin, 0) == NO_ENTRY;
    if (is_new && state != goal) {
        newcomer_measure(newcomer);
        return false;
    }
    sighting->lacks_room =
        is_new && !take_in(membership, newcomer, find_place(membership), ENTRY_FOUND);
    newcomer_free(newcomer);
    sighting->newcomer = NULL;
    return is_new && !sighting->lacks_room;
}

static void forget_the_departed(struct membership *membership, const struct buffer *announced) {
    const struct observer user = cluster_user(membership->settings);
    for (size_t id = 0; id < n_entries(membership); id++) {
        const struct entry *entry = &membership->entries[id];
        if (entry->kind == ENTRY_FOUND && entry->member.state == MEMBER_ABSENT &&
            !candidate_at(membership, id)->is_used &&
            clock_seconds() > entry->lost_at + membership->settings->remote.wait_s &&
            !is_among(announced, &entry->origin.endpoint)) {
            observer_notice(&user, "%s has left", candidate_at(membership, id)->info.name);
            forget(membership, id);
        }
    }
}

/* Leaves a sighting for each announced address that no entry has, in discovery's order. */
static void renew_sightings(struct membership *membership) {
    struct buffer announced = {0}, renewed = {0};
    size_t n_old;
    struct sighting *old = sightings_of(membership, &n_old);
    discovery_list(membership->discovery, &announced);
    if (!announced.failed)
        forget_the_departed(membership, &announced);
    for (size_t i = 0; i < BUFFER_COUNT(&announced, struct endpoint); i++) {
        const struct endpoint *endpoint = &BUFFER_ITEMS(&announced, struct endpoint)[i];
        if (has_entry_at(membership, endpoint) ||
            BUFFER_COUNT(&renewed, struct sighting) == MAX_JOINED)
            continue;
        struct sighting *sighting = buffer_extend(&renewed, sizeof *sighting);
        if (sighting)
            *sighting = (struct sighting){.endpoint = *endpoint};
        for (size_t j = 0; sighting && j < n_old; j++)
            if (is_same_endpoint(&old[j].endpoint, endpoint)) {
                *sighting = old[j];
                old[j] = (struct sighting){0};
            }
    }
    for (size_t i = 0; i < n_old; i++)
        newcomer_free(old[i].newcomer);
    buffer_free(&membership->sightings);
    membership->sightings = renewed;
    buffer_free(&announced);
}

bool joining_advance(struct membership *membership) {
    bool has_grown = false;
    for (size_t id = 0; id < n_entries(membership); id++)
        if (membership_is_missing(membership, id))
            has_grown |= advance_missing(membership, id);
    if (membership->discovery)
        renew_sightings(membership);
    size_t count;
    struct sighting *sightings = sightings_of(membership, &count);
    for (size_t i = 0; i < count; i++)
        has_grown |= advance_sighting(membership, &sightings[i], NEWCOMER_MEASURED);
    if (has_grown) /* without memory for that, the newcomers have the planner's default speed */
        (void)!learning_set_speeds(membership->candidates->items, n_entries(membership),
                                   &(struct error){""});
    return has_grown;
}

/* They join in discovery's order, whichever answers first, so that each start has the same plan.
 * Returns how many did. */
static size_t take_first_sightings(struct membership *membership) {
    size_t count, n_joined = 0;
    renew_sightings(membership);
    struct sighting *sightings = sightings_of(membership, &count);
    for (size_t i = 0; i < count; i++)
        if (!sightings[i].newcomer && !sightings[i].twin)
            sightings[i].newcomer = newcomer_new(&membership->terms, &sightings[i].endpoint, false);
    for (size_t i = 0; i < count; i++) {
        while (sightings[i].newcomer &&
               newcomer_state(sightings[i].newcomer, NULL) == NEWCOMER_UNTRIED &&
               !observer_flag_is_set(membership->settings->remote.interrupted)) {
            membership_wait(membership, INFINITY);
            doorbell_reset(membership->reconnected);
        }
        n_joined += advance_sighting(membership, &sightings[i], NEWCOMER_CONNECTED);
    }
    return n_joined;
}

/* The master counts only where the user has listed it. */
static bool has_a_node(const struct membership *membership) {
    for (size_t id = 0; id < n_entries(membership); id++)
        if (candidate_is_worker(candidate_at(membership, id)))
            return true;
    return remote_list_has(membership->settings->nodes, NODE_LOCAL);
}

static bool may_start(struct membership *membership) {
    return membership->discovery
               ? has_a_node(membership) && discovery_has_avahi(membership->discovery)
               : has_a_node(membership) || !membership->candidates->missing.size;
}

static bool find_first(struct membership *membership, struct error *err) {
    const struct observer user = cluster_user(membership->settings);
    const double deadline = remote_first_deadline(&membership->settings->remote);
    const double settled_by = clock_seconds() + LONGEST_SETTLING_S;
    while (!discovery_wait_settled(membership->discovery, 0.1) && clock_seconds() < settled_by)
        if (!observer_check(&user, err))
            return false;
    size_t n_found = take_first_sightings(membership);
    if (!may_start(membership) && clock_seconds() < deadline)
        observer_notice(&user, "waiting for %s",
                        discovery_has_avahi(membership->discovery) ? "a worker to announce itself"
                                                                   : "Avahi");
    while (!may_start(membership) && observer_check(&user, err) &&
           membership_wait(membership, deadline)) {
        doorbell_reset(membership->reconnected);
        n_found += take_first_sightings(membership);
    }
    if (n_found)
        observer_notice(&user, "found %zu worker%s", n_found, plural(n_found));
    return observer_check(&user, err);
}

/* Appends a line, unless discovery has led to a worker. */
static void explain_none_found(struct membership *membership, struct buffer *text) {
    size_t count;
    const struct sighting *sightings = sightings_of(membership, &count);
    struct buffer announced = {0};
    struct error cause;
    discovery_list(membership->discovery, &announced);
    bool has_found = false;
    for (size_t i = 0; i < BUFFER_COUNT(&announced, struct endpoint); i++)
        has_found |= has_entry_at(membership, &BUFFER_ITEMS(&announced, struct endpoint)[i]);
    buffer_free(&announced);
    discovery_explain(membership->discovery, &cause);
    for (size_t i = 0; i < count; i++) {
        has_found |= sightings[i].twin != 0;
        if (sightings[i].newcomer)
            newcomer_state(sightings[i].newcomer, &cause);
    }
    if (!has_found)
        buffer_printf(text, "%s--rpc " NODE_AUTO " found no worker: %s", text->size ? "\n" : "",
                      cause.message);
}

bool membership_gather(struct membership *membership, struct error *err) {
    const struct cluster_settings *settings = membership->settings;
    if (!settings->nodes)
        return true;
    if (membership->discovery && !find_first(membership, err))
        return false;
    const bool has_quorum = may_start(membership) || settings->remote.quorum == QUORUM_NONE;
    struct buffer text = {0};
    for (size_t id = 0; id < n_entries(membership); id++)
        if (membership_is_missing(membership, id))
            buffer_printf(&text, "%s%s%s", text.size ? "\n" : "",
                          has_quorum ? "warning: starting without " : "",
                          membership->entries[id].cause.message);
    if (membership->discovery)
        explain_none_found(membership, &text);
    const struct observer user = cluster_user(settings);
    if (has_quorum && text.size)
        observer_notice(&user, "%s", buffer_text(&text));
    error_set(err, "%s", buffer_text(&text));
    buffer_free(&text);
    if (!settings->recovers)
        joining_stop(membership);
    return has_quorum;
}

bool joining_start(struct membership *membership, struct error *err) {
    const struct cluster_settings *settings = membership->settings;
    const struct candidates *candidates = membership->candidates;
    membership->terms =
        (struct newcomer_terms){.settings = settings,
                                .model = membership->model,
                                .keys = settings->remote.key_path ? &candidates->keys : NULL,
                                .changed = membership->reconnected,
                                .measuring = PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; i < BUFFER_COUNT(&candidates->missing, struct missing_worker); i++) {
        const struct missing_worker *missing =
            &BUFFER_ITEMS(&candidates->missing, struct missing_worker)[i];
        struct entry *entry = &membership->entries[missing->index];
        *entry = (struct entry){.member.state = MEMBER_ABSENT,
                                .kind = ENTRY_MISSING,
                                .cause = missing->cause,
                                .origin.endpoint = missing->endpoint};
        error_prefix(&entry->cause, "%s", endpoint_name(&missing->endpoint).text);
    }
    if (!remote_list_has(settings->nodes, NODE_AUTO))
        return true;
    assert(membership->terms.keys);
    membership->discovery = discovery_new(membership->terms.keys, err);
    return membership->discovery;
}

void joining_stop(struct membership *membership) {
    size_t count;
    const struct sighting *sightings = sightings_of(membership, &count);
    for (size_t i = 0; i < count; i++)
        newcomer_free(sightings[i].newcomer);
    for (size_t id = 0; id < n_entries(membership); id++) {
        newcomer_free(membership->entries[id].newcomer);
        membership->entries[id].newcomer = NULL;
    }
    buffer_free(&membership->sightings);
    discovery_free(membership->discovery);
    membership->discovery = NULL;
}
