/* A master's lease on one device of a worker.
 *
 * It has a connection and a thread of its own, so that it is renewed whatever the master is doing,
 * and a ping never queues behind weights. Whether the worker is alive is judged here. */
#pragma once

#include "master/cluster/link/connect.h"
#include "proto/encoding.h"

struct remote_grant {
    uint64_t lease;
    uint32_t n_devices;
    bool is_stuck;             /* the lease was given up for that */
    struct device_info device; /* without its name */
    char holders[512];         /* which other masters hold how much; empty if none does */
};

struct remote_lease;

struct remote_lease *remote_lease_new(void *context, const struct remote_target *target,
                                      uint32_t device, struct remote_grant *grant,
                                      struct error *err);
/* Says goodbye, and waits a moment to hear that the memory is free. */
void remote_lease_free(struct remote_lease *lease);

/* Fails once the lease is lost or its device stuck, and while the worker has been silent for the
 * timeout. Whoever waits for the worker calls this again and again with `is_needed`, which keeps
 * the pings frequent. */
MUST_CHECK bool remote_lease_check(struct remote_lease *lease, bool is_needed, struct error *err);
/* Sets what it could hold in all and what other masters hold, as the worker last said. */
void remote_lease_count_memory(const struct remote_lease *lease, struct device_info *info);
double remote_lease_round_trip_s(const struct remote_lease *lease); /* of the latest ping, or 0 */
/* Has the next pings carry this to the worker, unless it is too large. */
void remote_lease_set_role(struct remote_lease *lease, const Wire__Role *role);
/* The worker was heard on another connection. */
void remote_lease_note_life(struct remote_lease *lease);

/* Fails unless the worker speaks this master's protocol. */
MUST_CHECK bool remote_check_version(const Wire__Version *version, struct error *err);

/* The header of a worker's reply; or NULL if it is malformed or a refusal. */
const Wire__Reply *remote_read_reply(struct message *message, struct error *err);
