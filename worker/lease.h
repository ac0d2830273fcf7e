/* Leases: each is one master's hold on one device.
 *
 * The socket thread makes a lease and ends it. The device's compute thread then frees it.
 *
 * A master that dies says no goodbye, and silence may be that of one that is only frozen. What
 * tells them apart is the connection that the pings come by: a frozen master's stays open, and a
 * live one replaces a closed one at once. So a silent lease lasts for LEASE_MS, but one without
 * that connection lasts a few seconds, and only one if another master is asking for the device. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "engine/base/buffer.h"
#include "engine/exec/executor.h"
#include "proto/connections.h"
#include "proto/encoding.h"
#include "worker/links.h"
#include "worker/loading.h"
#include "worker/replies.h"

enum { MAX_LEASES = 256 };

struct lease {
    uint64_t id;
    uint32_t device, max_threads;
    bool prefetches;  /* as loading.h says */
    char master[160]; /* "name at address" */

    /* The socket thread's. */
    struct route route; /* of its hello, or of its latest ping */
    double renewed_at;
    double disconnected_at; /* 0 while that route is open */
    bool is_contested;      /* since then, another master has come */
    uint64_t n_admitted;
    struct buffer role; /* a packed Role, which means nothing here */
    const char *breach; /* once set, why every further request is refused */

    /* The compute thread's. */
    struct executor *executor; /* made on first use */
    struct loading *loading;   /* from an offered weight until the next segment */
    struct lease_links links;
    bool is_waiting; /* a request has stopped for a peer, and the later ones wait behind it */
    struct replies replies;
    struct device_stats stats;
    double memory_sampled_at;

    /* Both threads'. */
    _Atomic uint64_t n_finished, unanswered_bytes, held_bytes;
    atomic_uint n_repeats_due;
    atomic_bool has_ended;
    atomic_bool
        is_cancelled[CREDIT_REQUESTS]; /* of its unanswered requests, by number, as a ring */
};

/* Whether a request of that number came before, so that only its reply is wanted again. */
static inline bool lease_has_admitted(const struct lease *lease, uint64_t number) {
    return !lease->breach && number > 0 && number <= lease->n_admitted;
}
/* Counts such a request, unless too many are waiting for their turn. */
MUST_CHECK bool lease_admit_repeat(struct lease *lease, struct error *err);

/* Counts a numbered request against the lease's credit, unless it is out of order or over it. */
MUST_CHECK bool lease_admit(struct lease *lease, uint64_t number, size_t bytes, struct error *err);
/* Gives that credit back. Do it before replying, since the master may then spend it. */
void lease_settle(struct lease *lease, size_t bytes);
/* Lets that request's step stop early, if it is still unanswered. */
void lease_cancel(struct lease *lease, uint64_t number);

/* When it ends unless its master is heard again, by clock_seconds. */
double lease_expiry(const struct lease *lease);
/* Its master has said hello, or sent a ping, by this route. */
void lease_note_route(struct lease *lease, const struct route *route);

/* Keeps a ping's role for the worker's status. */
MUST_CHECK bool lease_note_role(struct lease *lease, ProtobufCBinaryData role, struct error *err);

/* Only the socket thread changes the table, so it reads without the lock. */
struct lease_table {
    pthread_mutex_t lock;
    struct lease *items[MAX_LEASES];
    size_t count;
};

struct lease *leases_add(struct lease_table *table, const Wire__Hello *hello, const char *address,
                         struct error *err);
/* Renews the lease that it finds. */
struct lease *leases_renew(struct lease_table *table, uint64_t id);
/* Ends the lease, but does not free it. */
void leases_remove(struct lease_table *table, struct lease *lease);

/* Shortens the disconnected leases on a device, and says whether any of them holds memory. */
bool leases_contest(struct lease_table *table, uint32_t device);
/* Whether one is passing weights through a device, which upsets any count of its memory. */
bool leases_are_prefetching(const struct lease_table *table, uint32_t device);
/* What the other leases on this one's device hold. For the socket thread. */
uint64_t leases_others_bytes(const struct lease_table *table, const struct lease *lease);
/* Appends "NAME holds SIZE, ..." for the other leases on this one's device. Any thread may ask. */
void leases_describe_others(struct lease_table *table, const struct lease *lease,
                            struct buffer *text);
