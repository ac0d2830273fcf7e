/* The transfers of a device in this process, from the caller's thread to the device's and back.
 * `{0}` is an empty queue. */
#pragma once

#include "engine/exec/device.h"

struct transfer_queue {
    struct queued_transfer {
        size_t n_earlier_steps;
        bool is_import;
        struct buffer blocks, bytes;
    } ring[DEVICE_MAX_TRANSFERS + 1]; /* the last one collected is still in use */
    atomic_size_t n_pushed, n_done;
    size_t n_collected;
};

/* For the caller's thread. Pushing copies the transfer. Clearing needs all of them to be done. */
MUST_CHECK bool transfer_queue_push(struct transfer_queue *queue, const struct transfer *transfer,
                                    size_t n_earlier_steps, struct error *err);
struct transfer_result transfer_queue_collect(struct transfer_queue *queue);
void transfer_queue_clear(struct transfer_queue *queue);

static inline bool transfer_queue_is_done(const struct transfer_queue *queue) {
    return queue->n_done == queue->n_pushed;
}

/* For the device's thread: whether the next one's turn has come, and carrying it out. */
bool transfer_queue_is_due(const struct transfer_queue *queue, size_t n_finished_steps);
MUST_CHECK bool transfer_queue_run(struct transfer_queue *queue, struct executor *executor,
                                   struct error *err);
