/* The devices of `rpc-server` workers. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/base/observer.h"
#include "engine/exec/device.h"
#include "master/cluster/link/siblings.h"

/* The word that stands for the master in a list of nodes. */
#define NODE_LOCAL "local"

struct remote_settings {
    const char *key_path;                     /* optional: the master's key */
    double timeout_s;                         /* silence after which a worker counts as lost */
    double wait_s;                            /* how long to wait for a worker that is not up yet */
    uint32_t max_threads;                     /* 0: no cap */
    const volatile sig_atomic_t *interrupted; /* optional: waiting for a worker fails once set */
    void (*notice)(void *context, const char *line); /* optional: something a user should know */
    void *context;
    struct siblings siblings;
};

/* Takes a lease on every worker in `list`, which is as --rpc takes it, all at once. Appends a
 * `struct device *` for each device that they offer, in the list's order, and NULL in the place of
 * NODE_LOCAL. The caller frees the devices. On failure none is appended, and the message names the
 * node and the cause. */
MUST_CHECK bool remote_open_all(const char *list, const struct remote_settings *settings,
                                struct buffer *devices, struct error *err);
