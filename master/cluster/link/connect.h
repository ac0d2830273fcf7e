/* A master's first contact with a worker, with messages that name why it fails. */
#pragma once

#include <stdatomic.h>

#include "master/cluster/link/remote.h"
#include "proto/link.h"

/* How to reach a worker. */
struct remote_target {
    struct endpoint endpoint;
    struct address address;
    const struct keys *keys; /* optional */
    const struct remote_settings *settings;
    const atomic_bool *is_cancelled;
    bool is_absent;     /* after connect_find: nothing listens there */
    bool is_down;       /* likewise: that, or its name is unknown, or it is silent */
    bool prefetches;    /* the lease only sends weights ahead, for another */
    uint64_t old_lease; /* optional: one of this master's, to be ended first */
};

/* For NODE_LOCAL and NODE_AUTO. */
bool connect_is_word(const struct endpoint *endpoint, const char *word);

/* Sets `*loaded` to `keys`, or to NULL if the settings name none. */
MUST_CHECK bool connect_load_keys(const struct remote_settings *settings, struct keys *keys,
                                  const struct keys **loaded, struct error *err);

/* Sets the target's endpoint and address. An absent worker is tried again until `deadline`, by
 * clock_seconds. */
MUST_CHECK bool connect_find(struct remote_target *target, const struct endpoint *endpoint,
                             double deadline, struct error *err);

/* Sends a new link's first message, and puts the answer in its place. */
MUST_CHECK bool connect_ask(struct link *link, const struct remote_target *target,
                            struct message *message, struct error *err);
