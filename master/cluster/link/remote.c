/* Reaches all the listed workers at once, each on a thread of its own. */
#include "master/cluster/link/remote.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/doorbell.h"
#include "engine/base/thread.h"
#include "master/cluster/link/remote_device.h"

enum { WATCH_MS = 50 };
static const double patience_s = 0.5; /* before the user is told of a wait */

/* What the threads share. */
struct connect_state {
    const struct remote_settings *settings;
    const struct keys *keys;
    double started_at;
    struct doorbell *doorbell;
    atomic_bool is_cancelled;
};

enum node_state { NODE_TRYING, NODE_OPEN, NODE_FAILED };

struct listed_node {
    struct connect_state *shared;
    struct endpoint endpoint;
    struct thread thread;
    _Atomic enum node_state state;
    bool is_announced;

    /* The thread's, until the state changes. */
    struct device *devices[MAX_WORKER_DEVICES];
    struct remote_grant grants[MAX_WORKER_DEVICES];
    size_t n_devices;
    struct error err;
};

static bool is_local(const struct listed_node *node) {
    return connect_is_local(&node->endpoint);
}

static double wait_left_s(const struct connect_state *shared) {
    return shared->started_at + shared->settings->wait_s - clock_seconds();
}

static void name_device(const struct listed_node *node, struct device *device) {
    struct device_info *info = &device->info;
    bool is_alone = node->grants[0].n_devices == 1;
    snprintf(info->name, sizeof info->name, "%s%s%s", endpoint_name(&node->endpoint).text,
             is_alone ? "" : "/", is_alone ? "" : info->hardware.name);
}

static bool open_devices(struct listed_node *node) {
    const struct connect_state *shared = node->shared;
    struct remote_target target = {
        .keys = shared->keys, .settings = shared->settings, .is_cancelled = &shared->is_cancelled};
    if (!connect_find(&target, &node->endpoint, shared->started_at + shared->settings->wait_s,
                      &node->err))
        return false;
    do {
        size_t index = node->n_devices;
        struct device *device =
            remote_device_new(&target, (uint32_t)index, &node->grants[index], &node->err);
        if (!device)
            return false;
        name_device(node, device);
        node->devices[node->n_devices++] = device;
    } while (node->n_devices < node->grants[0].n_devices);
    return true;
}

static void *open_node(void *argument) {
    struct listed_node *node = argument;
    node->state = open_devices(node) ? NODE_OPEN : NODE_FAILED;
    doorbell_ring(node->shared->doorbell);
    return NULL;
}

static void tell(const struct remote_settings *settings, const struct error *line) {
    if (settings->notice && *line->message)
        settings->notice(settings->context, line->message);
}

static void announce_wait(struct listed_node *node) {
    const struct connect_state *shared = node->shared;
    if (node->is_announced || clock_seconds() - shared->started_at < patience_s)
        return;
    node->is_announced = true;
    struct error line;
    error_set(&line, "waiting for %s", endpoint_name(&node->endpoint).text);
    tell(shared->settings, &line);
}

/* Returns at the first failure, but once the wait is over it names all who are missing. */
static bool await_nodes(struct connect_state *shared, struct listed_node *nodes, size_t n_nodes,
                        struct error *err) {
    while (!observer_flag_is_set(shared->settings->interrupted)) {
        doorbell_reset(shared->doorbell);
        size_t n_trying = 0;
        struct buffer failures = {0};
        for (struct listed_node *node = nodes; node < nodes + n_nodes; node++) {
            enum node_state state = node->state;
            if (state == NODE_FAILED)
                buffer_printf(&failures, "%s%s: %s", failures.size ? "\n" : "",
                              endpoint_name(&node->endpoint).text, node->err.message);
            if (state == NODE_TRYING)
                announce_wait(node);
            n_trying += state == NODE_TRYING;
        }
        bool has_failed = failures.size > 0 || failures.failed;
        error_set(err, "%s", buffer_text(&failures));
        buffer_free(&failures);
        if (n_trying == 0 || (has_failed && wait_left_s(shared) > 0))
            return !has_failed;
        doorbell_wait(shared->doorbell, WATCH_MS);
    }
    return fail(err, "interrupted");
}

static bool check_distinct(const struct listed_node *node, const struct listed_node *earlier,
                           struct error *err) {
    if (is_local(node) || is_local(earlier))
        return is_local(node) != is_local(earlier) || fail(err, NODE_LOCAL " is listed twice");
    return node->grants[0].device.worker != earlier->grants[0].device.worker ||
           fail(err, "%s and %s are the same worker; list it once",
                endpoint_name(&earlier->endpoint).text, endpoint_name(&node->endpoint).text);
}

static bool connect_nodes(struct connect_state *shared, struct listed_node *nodes, size_t n_nodes,
                          struct error *err) {
    bool ok = true;
    for (struct listed_node *node = nodes; ok && node < nodes + n_nodes; node++) {
        node->shared = shared;
        node->state = is_local(node) ? NODE_OPEN : NODE_TRYING;
        ok = is_local(node) || thread_start(&node->thread, open_node, node, err);
    }
    ok = ok && await_nodes(shared, nodes, n_nodes, err);
    shared->is_cancelled = true;
    for (size_t i = 0; i < n_nodes; i++)
        thread_join(&nodes[i].thread);
    for (size_t i = 0; ok && i < n_nodes; i++)
        for (size_t j = 0; ok && j < i; j++)
            ok = check_distinct(&nodes[i], &nodes[j], err);
    return ok;
}

static void tell_of_other_masters(const struct listed_node *node) {
    for (size_t i = 0; i < node->n_devices; i++) {
        struct error line = {""};
        if (*node->grants[i].holders &&
            siblings_leave_others(&node->shared->settings->siblings, &node->devices[i]->info))
            error_set(&line, "%s is shared: %s", node->devices[i]->info.name,
                      node->grants[i].holders);
        tell(node->shared->settings, &line);
    }
}

static bool hand_out(const struct listed_node *nodes, size_t n_nodes, struct buffer *devices,
                     struct error *err) {
    size_t size_before = devices->size;
    for (const struct listed_node *node = nodes; node < nodes + n_nodes; node++) {
        tell_of_other_masters(node);
        buffer_append(devices, node->devices,
                      (is_local(node) ? 1 : node->n_devices) * sizeof(struct device *));
    }
    if (!devices->failed)
        return true;
    buffer_truncate(devices, size_before);
    return fail_no_memory(err);
}

static bool open_endpoints(struct connect_state *shared, const struct buffer *endpoints,
                           struct buffer *devices, struct error *err) {
    size_t n_nodes = BUFFER_COUNT(endpoints, struct endpoint);
    if (n_nodes == 0)
        return true;
    struct listed_node *nodes = calloc(n_nodes, sizeof *nodes);
    if (!nodes)
        return fail_no_memory(err);
    for (size_t i = 0; i < n_nodes; i++)
        nodes[i].endpoint = BUFFER_ITEMS(endpoints, struct endpoint)[i];
    bool ok = connect_nodes(shared, nodes, n_nodes, err) && hand_out(nodes, n_nodes, devices, err);
    for (size_t i = 0; !ok && i < n_nodes; i++)
        for (size_t j = 0; j < nodes[i].n_devices; j++)
            device_free(nodes[i].devices[j]);
    free(nodes);
    return ok;
}

bool remote_open_all(const char *list, const struct remote_settings *settings,
                     struct buffer *devices, struct error *err) {
    struct keys keys;
    struct connect_state shared = {.settings = settings, .started_at = clock_seconds()};
    if (!connect_load_keys(settings, &keys, &shared.keys, err))
        return false;
    struct buffer endpoints = {0};
    shared.doorbell = doorbell_new(err);
    bool ok = shared.doorbell &&
              (endpoint_parse_list(list, &endpoints, err) || fail_within(err, "--rpc")) &&
              open_endpoints(&shared, &endpoints, devices, err);
    buffer_free(&endpoints);
    doorbell_free(shared.doorbell);
    keys_wipe(&keys);
    return ok;
}
