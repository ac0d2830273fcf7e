/* All the devices of one worker, with a lease on each. */
#pragma once

#include "master/cluster/link/remote_device.h"

struct remote_worker {
    struct endpoint endpoint;
    struct device *devices[MAX_WORKER_DEVICES]; /* set one to NULL to take it */
    struct remote_grant grants[MAX_WORKER_DEVICES];
    size_t n_devices;
    bool is_down; /* after a failure: it is off, frozen or out of reach, rather than set up wrong */
};

/* Opens the worker at its `endpoint`, as connect_find does, and names its devices. The target gives
 * the keys, the settings and the flag that cancels. A failure leaves no device. */
MUST_CHECK bool remote_worker_open(struct remote_worker *worker, struct remote_target target,
                                   double deadline, struct error *err);
void remote_worker_close(struct remote_worker *worker);

/* What it drew when it started, which is the same at any of its addresses. */
static inline uint64_t remote_worker_id(const struct remote_worker *worker) {
    return worker->grants[0].device.worker;
}
