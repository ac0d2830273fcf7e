/* The other models that a server has loaded. To a worker, each is a master of its own. */
#pragma once

#include "engine/exec/device.h"

/* `{0}` stands for none. */
struct siblings {
    uint64_t (*held_bytes)(void *context, const char *device); /* by all of them together */
    /* Called by cluster_new while they crowd its model out. It returns true once one has gone. */
    bool (*unload_one)(void *context);
    void *context;
};

static inline uint64_t siblings_held_bytes(const struct siblings *siblings, const char *device) {
    return siblings->held_bytes ? siblings->held_bytes(siblings->context, device) : 0;
}

/* Whether other programs hold memory on a worker's device. Its count is not quite a plan's. */
static inline bool siblings_leave_others(const struct siblings *siblings,
                                         const struct device_info *device) {
    const uint64_t bytes = siblings_held_bytes(siblings, device->name);
    return device->others_bytes > bytes + bytes / 16;
}
