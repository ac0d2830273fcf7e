#include "master/cluster/pipeline/wiring.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "master/cluster/link/link_end.h"
#include "master/cluster/pipeline/topology.h"

#define LEAST_SILENCE_S 1.0
#define MOST_SILENCE_S 5.0 /* giving a link up loses nothing */
#define FIRST_RETRY_S 1.0
#define LAST_RETRY_S 120.0

struct wired_node {
    struct link_end end;
    bool has_pairs;
};

/* What is known of a pair's link while it is made and kept. */
struct wire {
    bool is_allowed, was_told;
    unsigned n_ends_up;
    unsigned char key[PEER_KEY_BYTES];
};

struct wiring {
    struct node *nodes;
    struct wired_node *wired;
    size_t n_nodes;
    const struct cluster_settings *settings;
    struct topology topology;
    struct wire *wires; /* for each of its pairs */
    double retry_at;    /* 0 while all are up */
    double retry_s, tried_at;
    bool is_connecting, is_made;
    bool is_broken_off; /* the latest wait was, for a cause other than the node that it was for */
};

static struct pair *pair_at(const struct wiring *wiring, size_t index) {
    return topology_pair(&wiring->topology, index);
}

static size_t count_pairs(const struct wiring *wiring) {
    return topology_n_pairs(&wiring->topology);
}

static struct wire *wire_of(const struct wiring *wiring, const struct pair *pair) {
    return &wiring->wires[pair - pair_at(wiring, 0)];
}

static const struct device_info *info_of(const struct wiring *wiring, uint32_t node) {
    return &wiring->wired[node].end.device->info;
}

/* A request waits behind the node's steps, and those may wait for a peer that is stuck, or whose
 * own request was lost with a connection. So all nodes are looked after while one is awaited.
 *
 * Only the first making of the links heeds an interrupt. Later it would cost the KV cache. */
static bool tend_nodes(void *context, struct error *err) {
    struct wiring *wiring = context;
    const struct observer user = cluster_user(wiring->settings);
    bool ok = wiring->is_made || observer_check(&user, err);
    for (uint32_t i = 0; ok && i < wiring->n_nodes; i++)
        ok = !info_of(wiring, i)->worker || remote_device_tend(wiring->wired[i].end.device, err) ||
             node_fail(&wiring->nodes[i], err);
    wiring->is_broken_off = !ok;
    return ok;
}

/* For a call to that node's end that has failed. Returns false. */
static bool blame(struct wiring *wiring, uint32_t node, struct error *err) {
    if (!wiring->is_broken_off)
        node_fail(&wiring->nodes[node], err);
    wiring->is_broken_off = false;
    return false;
}

static void allow_links(struct wiring *wiring) {
    for (size_t i = 0; i < count_pairs(wiring); i++) {
        struct pair *pair = pair_at(wiring, i);
        const char *obstacle = wiring->settings->has_no_links ? "--no-links is given"
                               : !info_of(wiring, pair->link.nodes[0])->can_link ||
                                       !info_of(wiring, pair->link.nodes[1])->can_link
                                   ? "workers link only for a master that has a key"
                                   : NULL;
        wire_of(wiring, pair)->is_allowed = !obstacle;
        snprintf(pair->link.cause, sizeof pair->link.cause, "%s", obstacle ? obstacle : "");
        wiring->wired[pair->link.nodes[0]].has_pairs |= wire_of(wiring, pair)->is_allowed;
        wiring->wired[pair->link.nodes[1]].has_pairs |= wire_of(wiring, pair)->is_allowed;
    }
}

static double silence_seconds(const struct wiring *wiring) {
    return fmin(fmax(wiring->settings->remote.timeout_s / 2, LEAST_SILENCE_S), MOST_SILENCE_S);
}

static bool is_wanted(const struct wiring *wiring, const struct pair *pair) {
    return wire_of(wiring, pair)->is_allowed && !pair->is_up;
}

/* An address on loopback means the master's machine, so only the nodes there can use it. */
static struct peer_invitation invitation_for(const struct wiring *wiring, const struct pair *pair,
                                             uint32_t node) {
    const bool leads = pair->link.nodes[0] == node;
    struct peer_invitation invitation = {
        .peer = pair->link.nodes[leads], .leads = leads, .is_read_ahead = !pair->link.carries_sums};
    const struct address *other = &wiring->wired[invitation.peer].end.address;
    if (address_port(other) != 0 &&
        (!address_is_loopback(other) || address_is_loopback(&wiring->wired[node].end.address)))
        invitation.address = *other;
    memcpy(invitation.key, wire_of(wiring, pair)->key, sizeof invitation.key);
    return invitation;
}

/* Appends those for the links that a node lacks. */
static void list_invitations(const struct wiring *wiring, uint32_t node, struct buffer *list) {
    buffer_truncate(list, 0);
    for (size_t i = 0; i < count_pairs(wiring); i++) {
        struct pair *pair = pair_at(wiring, i);
        if (!is_wanted(wiring, pair) ||
            (pair->link.nodes[0] != node && pair->link.nodes[1] != node))
            continue;
        const struct peer_invitation invitation = invitation_for(wiring, pair, node);
        buffer_append(list, &invitation, sizeof invitation);
    }
}

static bool start_connecting(struct wiring *wiring, struct error *err) {
    struct buffer list = {0};
    bool ok = true;
    for (size_t i = 0; i < count_pairs(wiring); i++)
        randombytes_buf(wiring->wires[i].key, PEER_KEY_BYTES);
    for (uint32_t i = 0; ok && i < wiring->n_nodes; i++) {
        list_invitations(wiring, i, &list);
        ok = list.size == 0 || link_end_open(&wiring->wired[i].end, err) || blame(wiring, i, err);
    }
    for (uint32_t i = 0; ok && i < wiring->n_nodes; i++) {
        list_invitations(wiring, i, &list);
        ok = list.size == 0 ||
             link_end_connect(&wiring->wired[i].end, BUFFER_ITEMS(&list, struct peer_invitation),
                              BUFFER_COUNT(&list, struct peer_invitation), silence_seconds(wiring),
                              err) ||
             blame(wiring, i, err);
    }
    ok = ok && (!list.failed || fail_no_memory(err));
    buffer_free(&list);
    wiring->is_connecting = true;
    wiring->tried_at = clock_seconds();
    return ok;
}

static void note_status(struct wiring *wiring, uint32_t node, const struct link_status *status) {
    for (size_t i = 0; i < count_pairs(wiring); i++) {
        struct pair *pair = pair_at(wiring, i);
        if (pair->link.nodes[node > status->peer] != node ||
            pair->link.nodes[node < status->peer] != status->peer)
            continue;
        const char *port_failure = wiring->wired[node].end.port_failure;
        wire_of(wiring, pair)->n_ends_up += status->is_up;
        if (!status->is_up && (*port_failure || (*status->cause && !*pair->link.cause)))
            snprintf(pair->link.cause, sizeof pair->link.cause, "%.200s: %s",
                     info_of(wiring, node)->name, *port_failure ? port_failure : status->cause);
    }
}

static bool query(struct wiring *wiring, uint32_t node, struct error *err) {
    struct buffer statuses = {0};
    const bool ok =
        link_end_query(&wiring->wired[node].end, &statuses, err) || blame(wiring, node, err);
    for (size_t i = 0; ok && i < BUFFER_COUNT(&statuses, struct link_status); i++)
        note_status(wiring, node, &BUFFER_ITEMS(&statuses, struct link_status)[i]);
    buffer_free(&statuses);
    return ok;
}

/* One line for all that have gone down, and one when the last is back. */
static void tell_user(struct wiring *wiring) {
    const bool is_first = !wiring->is_made;
    const struct observer user = cluster_user(wiring->settings);
    const struct cluster_link *example = NULL;
    size_t n_new = 0, n_down = 0, n_back = 0;
    for (size_t i = 0; i < count_pairs(wiring); i++) {
        struct pair *pair = pair_at(wiring, i);
        if (is_wanted(wiring, pair) && !wire_of(wiring, pair)->was_told && n_new++ == 0)
            example = &pair->link;
        n_down += is_wanted(wiring, pair);
        n_back += pair->is_up && wire_of(wiring, pair)->was_told;
        wire_of(wiring, pair)->was_told = is_wanted(wiring, pair);
    }
    char others[48] = "";
    if (n_new > 1)
        snprintf(others, sizeof others, ", like that of %zu other pair%s", n_new - 1,
                 n_new > 2 ? "s" : "");
    if (example)
        observer_notice(&user, "%s and %s %s (%s), so their traffic passes the master%s%s",
                        info_of(wiring, example->nodes[0])->name,
                        info_of(wiring, example->nodes[1])->name,
                        is_first ? "cannot link directly" : "have lost their direct link",
                        example->cause, others,
                        is_first ? "; behind a firewall, open a port and name it with "
                                   "`rpc-server --link-port`"
                                 : "");
    else if (n_back > 0 && n_down == 0)
        observer_notice(&user, "all direct links are up");
    if (n_down == 0)
        wiring->retry_at = 0;
    else if (wiring->is_connecting || wiring->retry_at == 0)
        wiring->retry_at = clock_seconds() + wiring->retry_s;
}

bool wiring_check(struct wiring *wiring, struct error *err) {
    for (size_t i = 0; i < count_pairs(wiring); i++) {
        struct pair *pair = pair_at(wiring, i);
        wire_of(wiring, pair)->n_ends_up = 0;
        if (wire_of(wiring, pair)->is_allowed)
            *pair->link.cause = '\0';
    }
    for (uint32_t i = 0; i < wiring->n_nodes; i++)
        if (wiring->wired[i].has_pairs && !query(wiring, i, err))
            return false;
    for (size_t i = 0; i < count_pairs(wiring); i++) {
        struct pair *pair = pair_at(wiring, i);
        pair->is_up = wire_of(wiring, pair)->is_allowed && wire_of(wiring, pair)->n_ends_up == 2;
        if (is_wanted(wiring, pair) && !*pair->link.cause)
            snprintf(pair->link.cause, sizeof pair->link.cause, "neither can dial the other");
    }
    topology_choose_ways(&wiring->topology);
    tell_user(wiring);
    wiring->is_connecting = false;
    return true;
}

/* The pause doubles, and starts over only after links have held for as long as the longest. */
bool wiring_mend(struct wiring *wiring, struct error *err) {
    const double now = clock_seconds();
    if (wiring->is_connecting)
        return now < wiring->tried_at + mesh_connect_seconds(silence_seconds(wiring)) ||
               wiring_check(wiring, err);
    if (wiring->retry_at == 0 && now > wiring->tried_at + LAST_RETRY_S)
        wiring->retry_s = FIRST_RETRY_S;
    if (wiring->retry_at == 0 || now < wiring->retry_at)
        return true;
    wiring->retry_s = fmin(2 * wiring->retry_s, LAST_RETRY_S);
    return start_connecting(wiring, err);
}

/* The node that lacks the most links for sums to nodes that are not yet marked, or NULL. */
static struct candidate *least_linked(const struct wiring *wiring) {
    struct candidate *worst = NULL;
    size_t most = 0;
    for (uint32_t node = 0; node < wiring->n_nodes; node++) {
        size_t n_lacking = 0;
        for (size_t i = 0; i < count_pairs(wiring); i++) {
            const struct pair *pair = pair_at(wiring, i);
            const uint32_t *ends = pair->link.nodes;
            n_lacking += is_wanted(wiring, pair) && pair->link.carries_sums &&
                         (ends[0] == node || ends[1] == node) &&
                         wiring->nodes[ends[0]].candidate->info.can_link &&
                         wiring->nodes[ends[1]].candidate->info.can_link;
        }
        if (n_lacking > most) {
            most = n_lacking;
            worst = wiring->nodes[node].candidate;
        }
    }
    return worst;
}

bool wiring_mark_unlinked(const struct wiring *wiring) {
    bool has_marked = false;
    for (struct candidate *candidate; (candidate = least_linked(wiring)); has_marked = true)
        candidate->info.can_link = false;
    return has_marked;
}

bool wiring_recall(struct wiring *wiring, const struct node *node, uint64_t tag,
                   struct buffer *values, struct error *err) {
    const uint32_t holder = topology_keeper(&wiring->topology, (uint32_t)(node - wiring->nodes));
    buffer_truncate(values, 0);
    return link_end_recall(&wiring->wired[holder].end, tag, values, err) ||
           blame(wiring, holder, err);
}

static bool make_links(struct wiring *wiring, struct error *err) {
    if (!topology_init(&wiring->topology, wiring->nodes, wiring->n_nodes, err))
        return false;
    wiring->wired = calloc(wiring->n_nodes + 1, sizeof *wiring->wired);
    wiring->wires = calloc(count_pairs(wiring) + 1, sizeof *wiring->wires);
    if (!wiring->wired || !wiring->wires)
        return fail_no_memory(err);
    for (size_t i = 0; i < wiring->n_nodes; i++)
        wiring->wired[i].end =
            (struct link_end){.device = node_device(&wiring->nodes[i]),
                              .meanwhile = {.call = tend_nodes, .context = wiring}};
    allow_links(wiring);
    wiring->is_made = (sodium_init() >= 0 || fail(err, "cannot start libsodium")) &&
                      start_connecting(wiring, err) && wiring_check(wiring, err);
    return wiring->is_made;
}

struct wiring *wiring_new(struct node *nodes, size_t n_nodes,
                          const struct cluster_settings *settings, struct error *err) {
    struct wiring *wiring = malloc(sizeof *wiring);
    if (wiring)
        *wiring = (struct wiring){
            .nodes = nodes, .n_nodes = n_nodes, .settings = settings, .retry_s = FIRST_RETRY_S};
    if (wiring ? make_links(wiring, err) : fail_no_memory(err))
        return wiring;
    wiring_free(wiring);
    return NULL;
}

void wiring_free(struct wiring *wiring) {
    if (!wiring)
        return;
    topology_clear(&wiring->topology);
    free(wiring->wires);
    free(wiring->wired);
    free(wiring);
}

const struct cluster_link *wiring_link(const struct wiring *wiring, size_t index) {
    return index < count_pairs(wiring) ? &pair_at(wiring, index)->link : NULL;
}

bool wiring_path(const struct wiring *wiring, const struct node *node, struct step_path *path) {
    const uint32_t index = (uint32_t)(node - wiring->nodes);
    return topology_path(&wiring->topology, index, path) && wiring->wired[index].has_pairs;
}
