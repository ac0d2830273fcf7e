#include "master/cluster/link/remote_worker.h"

#include <stdio.h>

static void name_device(const struct remote_worker *worker, struct device *device) {
    struct device_info *info = &device->info;
    const bool is_alone = worker->grants[0].n_devices == 1;
    snprintf(info->name, sizeof info->name, "%s%s%s", endpoint_name(&worker->endpoint).text,
             is_alone ? "" : "/", is_alone ? "" : info->hardware.name);
}

bool remote_worker_open(struct remote_worker *worker, struct remote_target target, double deadline,
                        struct error *err) {
    const bool is_found = connect_find(&target, &worker->endpoint, deadline, err);
    worker->is_down = target.is_down;
    if (!is_found)
        return false;
    do {
        struct remote_grant *grant = &worker->grants[worker->n_devices];
        struct device *device = remote_device_new(&target, (uint32_t)worker->n_devices, grant, err);
        if (!device) {
            worker->is_down = grant->is_stuck;
            remote_worker_close(worker);
            return false;
        }
        name_device(worker, device);
        worker->devices[worker->n_devices++] = device;
    } while (worker->n_devices < worker->grants[0].n_devices);
    return true;
}

void remote_worker_close(struct remote_worker *worker) {
    for (size_t i = 0; i < worker->n_devices; i++) {
        device_free(worker->devices[i]);
        worker->devices[i] = NULL;
    }
    worker->n_devices = 0;
}
