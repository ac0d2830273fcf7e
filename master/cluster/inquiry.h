/* Asks workers how they are, all at once and without a lease. */
#pragma once

#include "engine/base/thread.h"
#include "master/cluster/approach.h"

/* It must not move, since it holds a message. */
struct inquiry {
    struct endpoint endpoint;
    const Wire__Status
        *status;      /* NULL if there was no answer; its text is the worker's, unchecked */
    struct error err; /* why not */

    struct remote_target target;
    struct message message;
    struct thread thread;
};

struct inquiries {
    struct inquiry *items;
    size_t count;
};

/* `list` is as --rpc takes it, and NODE_LOCAL is passed over. A worker that fails is no failure of
 * this. Clear the inquiries even if it fails. */
MUST_CHECK bool inquiries_run(struct inquiries *inquiries, const char *list,
                              const struct remote_settings *settings, struct error *err);
void inquiries_clear(struct inquiries *inquiries);
