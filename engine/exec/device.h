/* A device: an executor as the master drives it, asynchronously, here or on another machine.
 *
 * Requests are carried out in order, and mean what they mean in executor.h. A request that is
 * refused may surface in any later call; after a failure every call fails. Messages do not name the
 * device: its caller does. One thread at a time, though not always the same one. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/exec/speed.h"

enum { DEVICE_MAX_STEPS = 4, DEVICE_MAX_TRANSFERS = 3 }; /* submitted and not yet collected */

struct device_info {
    char name[320]; /* "local", "host:50052", "host:50052/CUDA1" */
    struct backend_info
        hardware;          /* free_bytes: what this master may take; n_threads: after its cap */
    uint64_t formats;      /* bit i: it runs format i */
    uint64_t worker;       /* drawn when its worker started; 0 in this process */
    uint64_t others_bytes; /* that other masters hold of it */
    bool takes_strips;     /* it keeps weights from one master to the next */
    bool can_link;         /* it may have direct links to other devices */
};

/* Totals since the device was opened, as of the last collected step. */
struct device_stats {
    double busy_seconds; /* spent running steps */
    uint64_t wire_bytes; /* to and from the master, and to peers; without keep-alives */
    uint64_t rss_bytes, peak_rss_bytes; /* of its process */
    double round_trip_s;                /* of the latest keep-alive; 0 if there was none */
};

struct device;
struct peers;

struct device_ops {
    void (*free)(struct device *device);

    /* These two wait for the answer, and come before any other request. `echo` takes `bytes` there
     * and nothing back, and is NULL for a device in this process. */
    bool (*measure)(struct device *device, const struct speed_trial *trial, struct speed *speed,
                    struct error *err);
    bool (*echo)(struct device *device, size_t bytes, struct error *err);

    /* These are for a device that takes strips. It fills an offered weight with what it has.
     * `wanted_strips` waits for its answer to the oldest open offer, and appends a uint32_t for
     * each strip that it lacks; the caller checks them, and then writes each. */
    bool (*offer_weight)(struct device *device, uint32_t handle, const struct weight_shape *shape,
                         const struct weight_content *content, struct error *err);
    bool (*wanted_strips)(struct device *device, struct buffer *indices, struct error *err);
    bool (*write_strip)(struct device *device, uint32_t handle, uint32_t index, const void *rows,
                        size_t bytes, struct error *err);

    /* Those, and these five, may block while the device catches up. Their arguments are not needed
     * afterwards. */
    bool (*add_weight)(struct device *device, uint32_t handle, const struct weight_shape *shape,
                       struct error *err);
    bool (*write_weight)(struct device *device, uint32_t handle, uint32_t first_row,
                         const void *rows, size_t bytes, struct error *err);
    bool (*add_state)(struct device *device, uint32_t handle, const struct state_shape *shape,
                      struct error *err);
    bool (*add_segment)(struct device *device, uint32_t handle, const struct segment *segment,
                        struct error *err);
    bool (*release)(struct device *device, const uint32_t *kept, size_t n_kept, struct error *err);
    /* Waits until all of those have been carried out. No step is under way. */
    bool (*sync)(struct device *device, struct error *err);

    /* These two do not wait for the work. The step and the floats stay valid and unchanged until
     * its result is collected, or the device is freed. A resume may be sent before the step has
     * suspended. */
    bool (*submit)(struct device *device, uint32_t segment, const struct step *step,
                   const float *input, size_t n_input, struct error *err);
    bool (*resume)(struct device *device, uint32_t segment, const struct sum *sum,
                   struct error *err);
    /* Never waits. It may give up an uncollected step, after which `n_later` were submitted, as
     * executor_watch says. That step still has a result to collect. */
    void (*cancel)(struct device *device, size_t n_later);

    /* Never waits. Sets `*result` to the oldest uncollected result, valid until the next collect,
     * or to NULL if there is none yet. Fails once the device has been silent for too long. The
     * caller checks the result's sizes and ids. */
    bool (*collect)(struct device *device, const struct step_result **result, struct error *err);
    /* After a collect that gave NULL, this descriptor turns readable when another is worth trying.
     * Try again every 100 ms regardless, so that silence is noticed. */
    int (*descriptor)(struct device *device);

    /* Neither waits for the work. A transfer is copied, and takes its turn among the steps. Results
     * are collected apart from theirs, oldest first, and `descriptor` serves for them too. One is
     * valid until the next call of either. `release` drops those that are left. */
    bool (*transfer)(struct device *device, const struct transfer *transfer, struct error *err);
    bool (*collect_transfer)(struct device *device, struct transfer_result *result,
                             struct error *err);

    /* Fails if the device is known to be lost. While it `is_needed`, that is known within its
     * timeout. It also renews both counts of bytes. NULL for a device in this process. */
    bool (*check)(struct device *device, bool is_needed, struct error *err);

    struct device_stats (*stats)(struct device *device);
};

/* The first member of each device's own state. */
struct device {
    const struct device_ops *ops;
    struct device_info info;
    double result_seconds; /* for which the latest collected result kept it busy */
};

static inline void device_free(struct device *device) {
    if (device)
        device->ops->free(device);
}

/* A device in this process, with a thread of its own. It owns `backend`, even if this fails. */
struct device *local_device_new(struct backend *backend, struct error *err);
/* Gives it links, which it then owns, in the place of any that it had. No step is under way. */
void local_device_link(struct device *device, struct peers *peers);
