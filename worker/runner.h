/* A device's compute thread. It does all masters' work in the order that it came, and sends each
 * reply itself. Leases' credit bounds its queue.
 *
 * A step that has to wait for a peer is set aside, with all that its lease has sent since. Other
 * masters' work goes on meanwhile: the peer may be busy with that, and waiting for this worker. */
#pragma once

#include "proto/listener.h"
#include "worker/devices.h"
#include "worker/lease.h"

enum work_kind {
    WORK_REQUEST,
    WORK_REPEAT, /* of the reply to an earlier request */
    WORK_END,    /* of a lease, which frees it and is its last item */
};

struct work_item {
    struct work_item *next;
    enum work_kind kind;
    struct lease *lease;
    uint64_t number;
    size_t credited_bytes;  /* as it came, since decoding may widen it */
    struct route route;     /* empty if nobody waits for a reply */
    struct message message; /* a request, with its header unpacked */
};

struct work_item *work_item_new(void); /* NULL without memory */
void work_item_free(struct work_item *item);

struct runner;

struct runner *runner_new(struct offer *offer, struct lease_table *leases,
                          struct listener *listener, struct error *err);
/* Finishes the queue first. */
void runner_free(struct runner *runner);

void runner_push(struct runner *runner, struct work_item *item); /* takes the item */
void runner_wake(struct runner *runner); /* for a step that waits, and has been cancelled */

/* Whether a lease that has ended still holds memory. */
bool runner_is_freeing(const struct runner *runner);

/* For how long it has had work and has got nowhere, as far as earlier calls of this can tell. Work
 * that gives no sign of progress, on a disk or a GPU, counts only after two minutes. */
uint32_t runner_stalled_ms(struct runner *runner);
