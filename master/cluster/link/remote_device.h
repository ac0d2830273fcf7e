/* One device of a worker. Its caller's thread sends requests and reads replies itself. */
#pragma once

#include "master/cluster/link/remote_lease.h"

/* Takes a lease on the worker's device `index`. The caller gives the device its name. */
struct device *remote_device_new(const struct remote_target *target, uint32_t index,
                                 struct remote_grant *grant, struct error *err);

/* All that it takes to find the device again. */
struct remote_origin {
    struct endpoint endpoint;
    uint32_t index;
    uint64_t lease;
    bool is_keyed;
    struct keys keys;
};
const struct remote_origin *remote_device_origin(struct device *device);
