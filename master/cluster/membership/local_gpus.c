#include "master/cluster/membership/local_gpus.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "engine/exec/backends.h"

bool local_gpus_are_named(const struct cluster_settings *settings) {
    const char *names = settings->devices;
    return names && strcasecmp(names, "none") != 0 && strcasecmp(names, "CPU") != 0;
}

static bool open_backends(const struct cluster_settings *settings, bool is_node,
                          struct backends *backends, struct error *err) {
    if (settings->devices)
        return !local_gpus_are_named(settings) ||
               backends_open(backends, settings->devices, &settings->cpu, err);
    const struct observer user = cluster_user(settings);
    if (is_node && settings->max_offloaded_layers != 0)
        backends_open_gpus(backends, false, &user);
    return true;
}

/* A CPU stays without a device, since the master has opened its own. */
static bool make_devices(struct backends *backends, struct remote_node *nodes, struct error *err) {
    for (size_t i = 0; i < backends->count; i++) {
        if (backend_is_cpu(backends->items[i]))
            continue;
        nodes[i].device = local_device_new(backends->items[i], err);
        backends->items[i] = NULL;
        if (!nodes[i].device)
            return false;
        struct device_info *info = &nodes[i].device->info;
        snprintf(info->name, sizeof info->name, NODE_LOCAL "/%s", info->hardware.name);
    }
    return true;
}

/* Puts `count` null entries in the place of the `n_replaced` at `index`. */
static struct remote_node *make_room(struct buffer *listed, size_t index, size_t n_replaced,
                                     size_t count) {
    const size_t each = sizeof(struct remote_node),
                 n_after = listed->size / each - index - n_replaced;
    if (count > n_replaced && !buffer_extend(listed, (count - n_replaced) * each))
        return NULL;
    struct remote_node *room = BUFFER_ITEMS(listed, struct remote_node) + index;
    memmove(room + count, room + n_replaced, n_after * each);
    return memset(room, 0, count * each);
}

bool local_gpus_add(const struct cluster_settings *settings, struct buffer *listed,
                    struct error *err) {
    size_t index = 0;
    bool is_listed = false;
    for (size_t i = 0; i < BUFFER_COUNT(listed, struct remote_node); i++)
        if (remote_node_is_master(&BUFFER_ITEMS(listed, struct remote_node)[i])) {
            index = i;
            is_listed = true;
        }
    struct backends backends = {0};
    bool ok = open_backends(settings, is_listed || !settings->nodes, &backends, err);
    if (ok && backends.count > 0) {
        struct remote_node *room = make_room(listed, index, is_listed, backends.count);
        ok = room ? make_devices(&backends, room, err) : fail_no_memory(err);
    }
    backends_close(&backends);
    return ok;
}
