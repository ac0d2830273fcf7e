/* A device in this process. Loading runs on the caller's thread, and steps on the device's own. */
#include <assert.h>
#include <poll.h>
#include <stdlib.h>

#include "engine/base/buffer.h"
#include "engine/base/clock.h"
#include "engine/base/doorbell.h"
#include "engine/base/linger.h"
#include "engine/base/platform.h"
#include "engine/base/thread.h"
#include "engine/exec/device.h"
#include "engine/exec/relay.h"
#include "engine/exec/transfer_queue.h"
#include "kernels/format.h"

enum { N_SLOTS = DEVICE_MAX_STEPS + 1 }; /* the last result collected is still in use */
enum { CANCEL_CHECK_MS = 20 };

struct slot {
    uint32_t segment;
    const struct step *step; /* NULL to resume */
    struct sum input;
    atomic_bool is_abandoned;
    struct buffer values, ids;
    struct step_result result;
    double busy_seconds;
    uint64_t sent_bytes;
};

struct local_device {
    struct device device;
    struct backend *backend;
    struct memory_budget budget;
    struct executor *executor;
    struct relay relay;
    struct buffer descriptors; /* that it waits on */
    struct doorbell *finished;
    struct thread thread;
    struct slot slots[N_SLOTS];
    struct transfer_queue transfers;
    size_t n_collected;
    double busy_seconds;
    uint64_t sent_bytes;

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t submitted;
    atomic_size_t n_submitted;
    size_t n_finished;
    bool is_stopping, has_failed;
    struct error failure;
};

static struct local_device *local(struct device *device) {
    return (struct local_device *)device;
}

static void await_peers(struct local_device *device) {
    buffer_truncate(&device->descriptors, 0);
    relay_watch(&device->relay, &device->descriptors);
    struct pollfd *descriptors = BUFFER_ITEMS(&device->descriptors, struct pollfd);
    const size_t count = BUFFER_COUNT(&device->descriptors, struct pollfd);
    if (!linger_on(descriptors, count))
        poll(descriptors, count, CANCEL_CHECK_MS);
}

static bool compute(struct local_device *device, struct slot *slot, struct error *err) {
    const struct relayed_step relayed = {.segment = slot->segment,
                                         .step = slot->step,
                                         .input = slot->input.values,
                                         .n_input = slot->input.n_values,
                                         .is_abandoned = &slot->is_abandoned};
    const double start = clock_seconds();
    const bool ok =
        slot->step
            ? relay_run(&device->relay, device->executor, &relayed, &slot->result, err)
            : executor_resume(device->executor, slot->segment, &slot->input, &slot->result, err);
    slot->busy_seconds += clock_seconds() - start;
    return ok;
}

static bool run_slot(struct local_device *device, struct slot *slot, struct error *err) {
    struct step_result *result = &slot->result;
    executor_watch(device->executor, &slot->is_abandoned);
    slot->busy_seconds = 0;
    bool ok;
    while ((ok = compute(device, slot, err)) && relay_is_waiting(&device->relay))
        await_peers(device);
    if (!ok)
        return false;
    slot->sent_bytes = relay_take_sent_bytes(&device->relay);
    buffer_truncate(&slot->values, 0);
    buffer_truncate(&slot->ids, 0);
    buffer_append(&slot->values, result->values, result->n_values * sizeof *result->values);
    buffer_append(&slot->ids, result->ids, result->n_ids * sizeof *result->ids);
    result->values = BUFFER_ITEMS(&slot->values, float);
    result->ids = BUFFER_ITEMS(&slot->ids, int32_t);
    return (!slot->values.failed && !slot->ids.failed) || fail_no_memory(err);
}

static void *run_steps(void *argument) {
    struct local_device *device = argument;
    for (bool ok = true; ok;) {
        pthread_mutex_lock(&device->lock);
        while (!device->is_stopping && device->n_finished == device->n_submitted &&
               transfer_queue_is_done(&device->transfers))
            pthread_cond_wait(&device->submitted, &device->lock);
        ok = !device->is_stopping;
        pthread_mutex_unlock(&device->lock);

        struct slot *slot = &device->slots[device->n_finished % N_SLOTS];
        const bool is_step = !transfer_queue_is_due(&device->transfers, device->n_finished);
        ok = ok &&
             (is_step ? run_slot(device, slot, &device->failure)
                      : transfer_queue_run(&device->transfers, device->executor, &device->failure));
        const bool awaits_sum = ok && is_step && slot->result.suspended;

        pthread_mutex_lock(&device->lock);
        device->n_finished += ok && is_step;
        device->has_failed = !ok;
        pthread_mutex_unlock(&device->lock);
        doorbell_ring(device->finished);
        if (awaits_sum)
            linger(&device->n_submitted, device->n_finished);
    }
    return NULL;
}

static void local_free(struct device *base) {
    struct local_device *device = local(base);
    pthread_mutex_lock(&device->lock);
    device->is_stopping = true;
    pthread_mutex_unlock(&device->lock);
    for (size_t i = 0; i < N_SLOTS; i++)
        device->slots[i].is_abandoned = true;
    pthread_cond_signal(&device->submitted);
    thread_join(&device->thread);
    for (size_t i = 0; i < N_SLOTS; i++) {
        buffer_free(&device->slots[i].values);
        buffer_free(&device->slots[i].ids);
    }
    transfer_queue_clear(&device->transfers);
    relay_clear(&device->relay);
    buffer_free(&device->descriptors);
    doorbell_free(device->finished);
    executor_free(device->executor);
    backend_free(device->backend);
    pthread_cond_destroy(&device->submitted);
    pthread_mutex_destroy(&device->lock);
    free(device);
}

static bool measure(struct device *device, const struct speed_trial *trial, struct speed *speed,
                    struct error *err) {
    return speed_measure(local(device)->backend, &local(device)->budget, 0, trial, speed, err);
}

static bool add_weight(struct device *device, uint32_t handle, const struct weight_shape *shape,
                       struct error *err) {
    return executor_add_weight(local(device)->executor, handle, shape, err);
}

static bool write_weight(struct device *device, uint32_t handle, uint32_t first_row,
                         const void *rows, size_t bytes, struct error *err) {
    return executor_write_weight(local(device)->executor, handle, first_row, rows, bytes, err);
}

static bool add_state(struct device *device, uint32_t handle, const struct state_shape *shape,
                      struct error *err) {
    return executor_add_state(local(device)->executor, handle, shape, err);
}

static bool add_segment(struct device *device, uint32_t handle, const struct segment *segment,
                        struct error *err) {
    return executor_add_segment(local(device)->executor, handle, segment, err);
}

/* Whatever finishes after this rings anew. */
static bool is_sound(struct local_device *device, struct error *err) {
    doorbell_reset(device->finished);
    pthread_mutex_lock(&device->lock);
    const bool has_failed = device->has_failed;
    pthread_mutex_unlock(&device->lock);
    return !has_failed || fail(err, "%s", device->failure.message);
}

static bool transfer(struct device *base, const struct transfer *transfer, struct error *err) {
    struct local_device *device = local(base);
    if (!transfer_queue_push(&device->transfers, transfer, device->n_submitted, err))
        return false;
    pthread_mutex_lock(&device->lock);
    pthread_cond_signal(&device->submitted);
    pthread_mutex_unlock(&device->lock);
    return true;
}

static bool collect_transfer(struct device *device, struct transfer_result *result,
                             struct error *err) {
    const bool ok = is_sound(local(device), err);
    *result = transfer_queue_collect(&local(device)->transfers);
    return ok;
}

static void drop_transfers(struct local_device *device) {
    struct pollfd finished = {.fd = doorbell_descriptor(device->finished), .events = POLLIN};
    while (is_sound(device, &(struct error){""}) && !transfer_queue_is_done(&device->transfers))
        poll(&finished, 1, 100);
    transfer_queue_clear(&device->transfers);
}

static bool release(struct device *device, const uint32_t *kept, size_t n_kept, struct error *err) {
    (void)err;
    drop_transfers(local(device));
    executor_release(local(device)->executor, kept, n_kept);
    return true;
}

static bool local_sync(struct device *device, struct error *err) {
    (void)device, (void)err;
    return true;
}

static bool enqueue(struct device *base, uint32_t segment, const struct step *step,
                    struct sum input, struct error *err) {
    struct local_device *device = local(base);
    if (device->n_submitted - device->n_collected == DEVICE_MAX_STEPS)
        return fail(err, "more than %d steps are under way", DEVICE_MAX_STEPS);
    struct slot *slot = &device->slots[device->n_submitted % N_SLOTS];
    slot->segment = segment;
    slot->step = step;
    slot->input = input;
    slot->is_abandoned = false;
    pthread_mutex_lock(&device->lock);
    device->n_submitted++;
    pthread_mutex_unlock(&device->lock);
    pthread_cond_signal(&device->submitted);
    return true;
}

static bool submit(struct device *device, uint32_t segment, const struct step *step,
                   const float *input, size_t n_input, struct error *err) {
    return enqueue(device, segment, step, (struct sum){.values = input, .n_values = n_input}, err);
}

static bool resume(struct device *device, uint32_t segment, const struct sum *sum,
                   struct error *err) {
    return enqueue(device, segment, NULL, *sum, err);
}

static void cancel(struct device *base, size_t n_later) {
    struct local_device *device = local(base);
    assert(n_later < device->n_submitted - device->n_collected);
    device->slots[(device->n_submitted - 1 - n_later) % N_SLOTS].is_abandoned = true;
}

static bool collect(struct device *base, const struct step_result **result, struct error *err) {
    struct local_device *device = local(base);
    doorbell_reset(device->finished);
    pthread_mutex_lock(&device->lock);
    const bool has_result = device->n_collected < device->n_finished,
               has_failed = device->has_failed;
    pthread_mutex_unlock(&device->lock);
    *result = NULL;
    if (has_failed)
        return fail(err, "%s", device->failure.message);
    if (has_result) {
        const struct slot *slot = &device->slots[device->n_collected++ % N_SLOTS];
        base->result_seconds = slot->busy_seconds;
        device->busy_seconds += slot->busy_seconds;
        device->sent_bytes += slot->sent_bytes;
        *result = &slot->result;
    }
    return true;
}

static int descriptor(struct device *device) {
    return doorbell_descriptor(local(device)->finished);
}

static struct device_stats stats(struct device *device) {
    return (struct device_stats){.busy_seconds = local(device)->busy_seconds,
                                 .wire_bytes = local(device)->sent_bytes,
                                 .rss_bytes = platform_rss_bytes(),
                                 .peak_rss_bytes = platform_peak_rss_bytes()};
}

static const struct device_ops local_ops = {
    .free = local_free,
    .measure = measure,
    .add_weight = add_weight,
    .write_weight = write_weight,
    .add_state = add_state,
    .add_segment = add_segment,
    .release = release,
    .sync = local_sync,
    .submit = submit,
    .resume = resume,
    .cancel = cancel,
    .collect = collect,
    .descriptor = descriptor,
    .transfer = transfer,
    .collect_transfer = collect_transfer,
    .stats = stats,
};

void local_device_link(struct device *device, struct peers *peers) {
    relay_clear(&local(device)->relay);
    local(device)->relay.peers = peers;
}

struct device *local_device_new(struct backend *backend, struct error *err) {
    struct local_device *device = calloc(1, sizeof *device);
    if (!device) {
        backend_free(backend);
        error_set(err, "out of memory");
        return NULL;
    }
    device->device = (struct device){
        .ops = &local_ops, .info = {.name = "local", .hardware = backend->info, .can_link = true}};
    device->device.info.formats = backend_info_formats(&backend->info);
    device->backend = backend;
    device->budget.limit_bytes = backend->info.free_bytes;
    pthread_mutex_init(&device->lock, NULL);
    pthread_cond_init(&device->submitted, NULL);
    if ((device->executor = executor_new(backend, &device->budget, 0, err)) &&
        (device->finished = doorbell_new(err)) &&
        thread_start(&device->thread, run_steps, device, err))
        return &device->device;
    local_free(&device->device);
    return NULL;
}
