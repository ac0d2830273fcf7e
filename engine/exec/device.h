/* A device: an executor as the master drives it, asynchronously, here or on another machine.
 *
 * Requests are carried out in order, and mean what they mean in executor.h. A request that is
 * refused may surface in any later call; after a failure every call fails. Messages do not name the
 * device: its caller does. One thread at a time, though not always the same one. */
#pragma once

#include "engine/exec/backend.h"

enum { DEVICE_MAX_STEPS = 4 }; /* submitted and not yet collected */

struct device_info {
    char name[320]; /* "local", "host:50052", "host:50052/CUDA1" */
    struct backend_info
        hardware;     /* free_bytes: what this master may take; n_threads: after its cap */
    uint64_t formats; /* bit i: it runs format i */
    uint64_t ops;     /* bit i: it runs operation i */
};

/* Totals since the device was opened, as of the last collected step. */
struct device_stats {
    double busy_seconds;                /* spent running steps */
    uint64_t wire_bytes;                /* sent and received, without keep-alives; 0 if local */
    uint64_t rss_bytes, peak_rss_bytes; /* of its process */
};

struct device;

struct device_ops {
    void (*free)(struct device *device);

    /* These four may block while the device catches up. Their arguments are not needed afterwards.
     */
    bool (*add_weight)(struct device *device, uint32_t handle, const struct weight_shape *shape,
                       struct error *err);
    bool (*write_weight)(struct device *device, uint32_t handle, uint32_t first_row,
                         const void *rows, size_t bytes, struct error *err);
    bool (*add_cache)(struct device *device, uint32_t handle, const struct cache_shape *shape,
                      struct error *err);
    bool (*add_segment)(struct device *device, uint32_t handle, const struct segment *segment,
                        struct error *err);
    /* Waits until all of those have been carried out. No step is under way. */
    bool (*sync)(struct device *device, struct error *err);

    /* These two do not wait for the work. The arguments stay valid and unchanged until its result
     * is collected, or the device is freed. */
    bool (*submit)(struct device *device, uint32_t segment, const struct step *step,
                   const float *input, size_t n_input, struct error *err);
    bool (*resume)(struct device *device, uint32_t segment, const float *sum, size_t n_sum,
                   struct error *err);

    /* Never waits. Sets `*result` to the oldest uncollected result, valid until the next collect,
     * or to NULL if there is none yet. Fails once the device has been silent for too long. The
     * caller checks the result's sizes and ids. */
    bool (*collect)(struct device *device, const struct step_result **result, struct error *err);
    /* After a collect that gave NULL, this descriptor turns readable when another is worth trying.
     * Try again every 100 ms regardless, so that silence is noticed. */
    int (*descriptor)(struct device *device);

    struct device_stats (*stats)(struct device *device);
};

/* The first member of each device's own state. */
struct device {
    const struct device_ops *ops;
    struct device_info info;
};

static inline void device_free(struct device *device) {
    if (device)
        device->ops->free(device);
}

/* A device in this process, with a thread of its own. It owns `backend`, even if this fails. */
struct device *local_device_new(struct backend *backend, struct error *err);
