/* Reaches all the listed workers at once, each on a thread of its own. */
#include "master/cluster/link/remote.h"

#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/doorbell.h"
#include "engine/base/thread.h"
#include "kernels/numbers.h"
#include "master/cluster/link/remote_worker.h"

enum { WATCH_MS = 50 };
static const double patience_s = 0.5; /* before the user is told of a wait */

/* What the threads share. */
struct connect_state {
    const struct remote_settings *settings;
    const struct keys *keys;
    double started_at, deadline;
    struct doorbell *doorbell;
    atomic_bool is_cancelled;
};

enum node_state { NODE_TRYING, NODE_OPEN, NODE_MISSING, NODE_FAILED };

struct listed_node {
    struct connect_state *shared;
    struct thread thread;
    _Atomic enum node_state state;
    bool is_announced;

    /* The thread's, until the state changes. */
    struct remote_worker worker;
    struct error err;
};

static bool is_local(const struct listed_node *node) {
    return connect_is_word(&node->worker.endpoint, NODE_LOCAL);
}

static void *open_node(void *argument) {
    struct listed_node *node = argument;
    const struct connect_state *shared = node->shared;
    const struct remote_target target = {
        .keys = shared->keys, .settings = shared->settings, .is_cancelled = &shared->is_cancelled};
    if (remote_worker_open(&node->worker, target, shared->deadline, &node->err))
        node->state = NODE_OPEN;
    else if (node->worker.is_down && shared->settings->quorum != QUORUM_ALL)
        node->state = NODE_MISSING;
    else
        node->state = NODE_FAILED;
    doorbell_ring(shared->doorbell);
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
    error_set(&line, "waiting for %s", endpoint_name(&node->worker.endpoint).text);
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
                              endpoint_name(&node->worker.endpoint).text, node->err.message);
            if (state == NODE_TRYING)
                announce_wait(node);
            n_trying += state == NODE_TRYING;
        }
        bool has_failed = failures.size > 0 || failures.failed;
        error_set(err, "%s", buffer_text(&failures));
        buffer_free(&failures);
        if (n_trying == 0 || (has_failed && clock_seconds() < shared->deadline))
            return !has_failed;
        doorbell_wait(shared->doorbell, WATCH_MS);
    }
    return fail(err, "interrupted");
}

static bool check_distinct(const struct listed_node *node, const struct listed_node *earlier,
                           struct error *err) {
    if (is_local(node) || is_local(earlier))
        return is_local(node) != is_local(earlier) || fail(err, NODE_LOCAL " is listed twice");
    return node->state == NODE_MISSING || earlier->state == NODE_MISSING ||
           remote_worker_id(&node->worker) != remote_worker_id(&earlier->worker) ||
           fail(err, "%s and %s are the same worker; list it once",
                endpoint_name(&earlier->worker.endpoint).text,
                endpoint_name(&node->worker.endpoint).text);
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
    const struct remote_worker *worker = &node->worker;
    for (size_t i = 0; i < worker->n_devices; i++) {
        struct error line = {""};
        if (*worker->grants[i].holders &&
            siblings_leave_others(&node->shared->settings->siblings, &worker->devices[i]->info))
            error_set(&line, "%s is shared: %s", worker->devices[i]->info.name,
                      worker->grants[i].holders);
        tell(node->shared->settings, &line);
    }
}

static bool hand_out(const struct listed_node *nodes, size_t n_nodes, struct buffer *out,
                     struct error *err) {
    const size_t size_before = out->size;
    for (const struct listed_node *node = nodes; node < nodes + n_nodes; node++) {
        tell_of_other_masters(node);
        for (size_t i = 0; i < max_size(node->worker.n_devices, 1); i++)
            BUFFER_PUSH(out, struct remote_node, .device = node->worker.devices[i],
                        .is_missing = node->state == NODE_MISSING,
                        .endpoint = node->worker.endpoint, .cause = node->err);
    }
    if (!out->failed)
        return true;
    buffer_truncate(out, size_before);
    return fail_no_memory(err);
}

static bool open_endpoints(struct connect_state *shared, const struct buffer *endpoints,
                           struct buffer *out, struct error *err) {
    const size_t n_endpoints = BUFFER_COUNT(endpoints, struct endpoint);
    struct listed_node *nodes = calloc(n_endpoints + 1, sizeof *nodes);
    if (!nodes)
        return fail_no_memory(err);
    size_t n_nodes = 0;
    for (size_t i = 0; i < n_endpoints; i++)
        if (!connect_is_word(&BUFFER_ITEMS(endpoints, struct endpoint)[i], NODE_AUTO))
            nodes[n_nodes++].worker.endpoint = BUFFER_ITEMS(endpoints, struct endpoint)[i];
    bool ok = connect_nodes(shared, nodes, n_nodes, err) && hand_out(nodes, n_nodes, out, err);
    for (size_t i = 0; !ok && i < n_nodes; i++)
        remote_worker_close(&nodes[i].worker);
    free(nodes);
    return ok;
}

bool remote_list_has(const char *list, const char *word) {
    struct buffer endpoints = {0};
    bool has_word = false;
    if (list && endpoint_parse_list(list, &endpoints, &(struct error){""}))
        for (size_t i = 0; i < BUFFER_COUNT(&endpoints, struct endpoint); i++)
            has_word |= connect_is_word(&BUFFER_ITEMS(&endpoints, struct endpoint)[i], word);
    buffer_free(&endpoints);
    return has_word;
}

double remote_first_deadline(const struct remote_settings *settings) {
    return (settings->waits_since > 0 ? settings->waits_since : clock_seconds()) + settings->wait_s;
}

bool remote_open_all(const char *list, const struct remote_settings *settings,
                     const struct keys *keys, struct buffer *nodes, struct error *err) {
    struct connect_state shared = {.settings = settings,
                                   .keys = keys,
                                   .started_at = clock_seconds(),
                                   .deadline = remote_first_deadline(settings),
                                   .doorbell = doorbell_new(err)};
    struct buffer endpoints = {0};
    bool ok = shared.doorbell &&
              (endpoint_parse_list(list, &endpoints, err) || fail_within(err, "--rpc")) &&
              open_endpoints(&shared, &endpoints, nodes, err);
    buffer_free(&endpoints);
    doorbell_free(shared.doorbell);
    return ok;
}
