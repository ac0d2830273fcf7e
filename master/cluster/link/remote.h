/* The devices of `rpc-server` workers. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/base/observer.h"
#include "engine/exec/device.h"
#include "master/cluster/link/siblings.h"
#include "proto/endpoint.h"
#include "proto/keys.h"

/* In a list of nodes, these stand for the master, and for the workers that discovery finds. */
#define NODE_LOCAL "local"
#define NODE_AUTO "auto"

/* How many of the listed nodes must answer at the start. The rest may be down. */
enum quorum { QUORUM_ALL, QUORUM_ONE, QUORUM_NONE };

struct remote_settings {
    const char *key_path; /* optional: the master's key */
    double timeout_s;     /* silence after which a worker counts as lost */
    double wait_s;        /* how long to wait for a worker that is not up yet */
    double waits_since;   /* optional: when the first such wait began, by clock_seconds */
    enum quorum quorum;
    uint32_t max_threads;                     /* 0: no cap */
    const volatile sig_atomic_t *interrupted; /* optional: waiting for a worker fails once set */
    void (*notice)(void *context, const char *line); /* optional: something a user should know */
    void *context;
    struct siblings siblings;
};

/* One place in a list of nodes. `{0}` is the master. */
struct remote_node {
    struct device *device;
    bool is_missing; /* a worker that is down, and so has no device */
    struct endpoint endpoint;
    struct error cause; /* why it is missing */
};

static inline bool remote_node_is_master(const struct remote_node *node) {
    return !node->device && !node->is_missing;
}

/* Whether such a list, which may be NULL, has one of those two words. */
bool remote_list_has(const char *list, const char *word);

/* When the wait at the start ends, by clock_seconds. */
double remote_first_deadline(const struct remote_settings *settings);

/* Takes a lease on every worker in `list`, which is as --rpc takes it, all at once. Appends a
 * `struct remote_node` for each device that they offer, for NODE_LOCAL and, unless the quorum is
 * all, for each worker that is down, in the list's order. The caller frees the devices. On failure
 * none is appended, and the message names the node and the cause. `keys` is optional. */
MUST_CHECK bool remote_open_all(const char *list, const struct remote_settings *settings,
                                const struct keys *keys, struct buffer *nodes, struct error *err);
