/* Asks workers how they are, all at once and without a lease. */
#pragma once

#include "engine/base/thread.h"
#include "master/cluster/link/connect.h"

/* It must not move, since it holds a message. */
struct status_query {
    struct endpoint endpoint;
    const Wire__Status
        *status;      /* NULL if there was no answer; its text is the worker's, unchecked */
    struct error err; /* why not */

    struct remote_target target;
    struct message message;
    struct thread thread;
};

struct status_queries {
    struct status_query *items;
    size_t count;
};

/* `list` is as --rpc takes it, NODE_LOCAL is passed over, and NODE_AUTO needs a key. A worker that
 * fails is no failure of this. Clear the queries even if it fails. */
MUST_CHECK bool status_queries_run(struct status_queries *status_queries, const char *list,
                                   const struct remote_settings *settings, struct error *err);
void status_queries_clear(struct status_queries *status_queries);
