/* One device of a worker. Its caller's thread sends requests and reads replies itself. */
#pragma once

#include "master/cluster/link/remote_lease.h"
#include "proto/encoding.h"

/* Takes a lease on the worker's device `index`. The caller gives the device its name. */
struct device *remote_device_new(const struct remote_target *target, uint32_t index,
                                 struct remote_grant *grant, struct error *err);

/* All that it takes to find the device again. */
struct remote_origin {
    struct endpoint endpoint;
    struct address address;
    uint32_t index;
    uint64_t lease;
    bool is_keyed;
    struct keys keys;
};
const struct remote_origin *remote_device_origin(struct device *device);

void remote_device_set_role(struct device *device, const Wire__Role *role);

/* For requests that only a worker's device has. Each bears the ticket that is next, and takes its
 * turn among the steps. Sending and asking empty the request. */
struct ticket remote_device_ticket(struct device *device);
MUST_CHECK bool remote_device_send(struct device *device, struct message *request,
                                   struct error *err);

/* Called now and then during a wait, which ends if this fails. */
struct meanwhile {
    bool (*call)(void *context, struct error *err);
    void *context;
};
/* Waits for the reply, which is of that kind, and puts it in the request's place. An interrupt does
 * not end that wait. If `meanwhile` does, the device stays usable. */
const Wire__Reply *remote_device_ask(struct device *device, struct message *request,
                                     Wire__Reply__KindCase kind, struct meanwhile meanwhile,
                                     struct error *err);
/* Without waiting: keeps the replies that have come, mends the connection, and checks the lease. */
MUST_CHECK bool remote_device_tend(struct device *device, struct error *err);
