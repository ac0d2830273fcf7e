#include "master/cluster/link/remote_device.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/doorbell.h"
#include "kernels/format.h"
#include "kernels/numbers.h"
#include "master/cluster/link/remote_channel.h"
#include "proto/socket.h"

enum {
    CHUNK_BYTES = 1 << 19, /* many fit in the credit, so the link never waits for a reply */
    /* Those not yet collected, the one that the caller holds, and one to receive into. */
    N_ANSWERS = DEVICE_MAX_STEPS + 2,
};

static const double silence_check_s = 0.05, least_speed = 1e3, most_speed = 1e17;

struct answer {
    struct message message;
    struct step_result result;
    struct device_stats stats;
};

struct remote {
    struct device device;
    void *context; /* its own, so that each worker's link is encrypted on its own thread */
    struct remote_lease *lease;
    struct remote_origin origin;
    struct channel channel;
    struct doorbell *always_ready;
    const volatile sig_atomic_t *interrupted;
    struct buffer row_bytes; /* a size_t for each weight handle; 0 if it names none */

    uint64_t n_submitted, n_results, n_collected;
    struct answer answers[N_ANSWERS]; /* by result count, as a ring */
    uint64_t n_transferred, n_transfers_collected;
    struct message transferred[DEVICE_MAX_TRANSFERS + 1]; /* likewise */
    struct device_stats stats;
    struct speed speed;
    struct message asked; /* the latest reply that has no place of its own */
    struct buffer wanted; /* of uint32_t: for each answered offer, a count and that many strips */

    bool has_failed;
    struct error failure;
};

static struct remote *remote_of(struct device *device) {
    return (struct remote *)device;
}

/* Makes the first failure also every later one. */
static bool conclude(struct remote *remote, bool ok, struct error *err) {
    remote->has_failed |= !ok;
    if (remote->has_failed)
        *err = remote->failure;
    return !remote->has_failed;
}

static bool accept_speed(struct remote *remote, const Wire__Speed *wire, struct error *err) {
    const double slower = fmin(wire->read_bytes_per_s, wire->multiplies_per_s);
    const double sum = wire->read_bytes_per_s + wire->multiplies_per_s;
    remote->speed = (struct speed){.read_bytes_per_s = wire->read_bytes_per_s,
                                   .multiplies_per_s = wire->multiplies_per_s,
                                   .contention = wire->contention};
    const bool are_rates = (slower == 0 && sum == 0) || (slower >= least_speed && sum < most_speed);
    return (are_rates && wire->contention >= 0 && wire->contention <= 1) ||
           fail(err, "it reports a speed that cannot be");
}

static bool accept_wanted(struct remote *remote, const Wire__Wanted *wire, struct error *err) {
    BUFFER_PUSH(&remote->wanted, uint32_t, (uint32_t)wire->n_strips);
    buffer_append(&remote->wanted, wire->strips, wire->n_strips * sizeof *wire->strips);
    return !remote->wanted.failed || fail_no_memory(err);
}

static struct message *transferred_at(struct remote *remote, uint64_t count) {
    return &remote->transferred[count % COUNT_OF(remote->transferred)];
}

static void drop_transfers(struct remote *remote) {
    for (size_t i = 0; i < COUNT_OF(remote->transferred); i++)
        message_clear(&remote->transferred[i]);
    remote->n_transfers_collected = remote->n_transferred;
}

static bool accept_reply(struct remote *remote, const Wire__Reply *reply, struct answer *answer,
                         struct error *err) {
    remote_lease_note_life(remote->lease);
    if (reply->kind_case == WIRE__REPLY__KIND_SPEED)
        return accept_speed(remote, reply->speed, err);
    if (reply->kind_case == WIRE__REPLY__KIND_WANTED)
        return accept_wanted(remote, reply->wanted, err);
    if (reply->kind_case == WIRE__REPLY__KIND_TRANSFERRED) {
        message_share(transferred_at(remote, remote->n_transferred++), &answer->message);
        message_clear(&answer->message);
        return true;
    }
    if (reply->kind_case != WIRE__REPLY__KIND_RESULT) {
        message_clear(&remote->asked);
        message_share(&remote->asked, &answer->message);
        return true;
    }
    remote->n_results++;
    return decode_result(&answer->message, reply->result, &answer->result, &answer->stats, err) ||
           fail_within(err, "its result cannot be read");
}

/* Reads all that has come, or with `stops_at_result` only as far as an uncollected result. With
 * nothing to read, it checks that the worker is still there. */
static bool read_replies(struct remote *remote, bool stops_at_result, struct error *err) {
    struct error *cause = &remote->failure;
    bool ok = !remote->has_failed;
    for (bool has_more = true;
         ok && has_more && (!stops_at_result || remote->n_results == remote->n_collected);) {
        struct answer *answer = &remote->answers[remote->n_results % N_ANSWERS];
        const Wire__Reply *reply;
        ok = channel_receive(&remote->channel, &answer->message, &reply, cause) &&
             (reply ? accept_reply(remote, reply, answer, cause)
                    : remote_lease_check(remote->lease, true, cause) &&
                          channel_mend(&remote->channel, cause));
        has_more = reply;
    }
    return conclude(remote, ok, err);
}

/* An interrupt leaves the device usable. */
static bool await_replies(struct remote *remote, struct error *err) {
    if (observer_flag_is_set(remote->interrupted))
        return fail(err, "interrupted");
    link_wait(remote->channel.link, -1, silence_check_s);
    return read_replies(remote, false, err);
}

static struct ticket next_ticket(const struct remote *remote) {
    return channel_next_ticket(&remote->channel);
}

/* Sends a request that bears the next ticket, once there is credit for it. Empties the message. */
static bool send_request(struct remote *remote, struct message *message,
                         Wire__Reply__KindCase reply, struct error *err) {
    bool ok = conclude(remote, true, err);
    while (ok && !channel_has_credit(&remote->channel, message))
        ok = await_replies(remote, err);
    ok = ok &&
         conclude(remote, channel_send(&remote->channel, message, reply, &remote->failure), err);
    message_clear(message);
    return ok;
}

/* A shape or a handle that is no good is left for the worker to refuse. */
static void remember_row_bytes(struct remote *remote, uint32_t handle,
                               const struct weight_shape *shape) {
    const struct format *format = format_get(shape->format);
    struct buffer *table = &remote->row_bytes;
    if (!format || handle >= HANDLE_LIMIT)
        return;
    while (BUFFER_COUNT(table, size_t) <= handle && !table->failed)
        BUFFER_PUSH(table, size_t, 0);
    if (!table->failed)
        BUFFER_ITEMS(table, size_t)[handle] = format_bytes(format, shape->n_cols);
}

static bool add_weight(struct device *device, uint32_t handle, const struct weight_shape *shape,
                       struct error *err) {
    struct remote *remote = remote_of(device);
    remember_row_bytes(remote, handle, shape);
    struct message message = {0};
    encode_add_weight(&message, next_ticket(remote), handle, shape);
    return send_request(remote, &message, WIRE__REPLY__KIND_DONE, err);
}

static bool write_weight(struct device *device, uint32_t handle, uint32_t first_row,
                         const void *rows, size_t bytes, struct error *err) {
    struct remote *remote = remote_of(device);
    const struct buffer *table = &remote->row_bytes;
    size_t row_bytes =
        handle < BUFFER_COUNT(table, size_t) ? BUFFER_ITEMS(table, size_t)[handle] : 0;
    size_t chunk_rows =
        row_bytes ? round_up(divide_up(CHUNK_BYTES, row_bytes), WEIGHT_ROW_ALIGNMENT) : 0;
    size_t chunk_bytes = row_bytes ? chunk_rows * row_bytes : bytes;
    size_t offset = 0;
    do {
        struct message message = {0};
        encode_write_weight(&message, next_ticket(remote), handle, first_row,
                            (const char *)rows + offset, min_size(chunk_bytes, bytes - offset));
        if (!send_request(remote, &message, WIRE__REPLY__KIND_DONE, err))
            return false;
        first_row += (uint32_t)chunk_rows;
        offset += chunk_bytes;
    } while (offset < bytes);
    return true;
}

static bool add_state(struct device *device, uint32_t handle, const struct state_shape *shape,
                      struct error *err) {
    struct message message = {0};
    encode_add_state(&message, next_ticket(remote_of(device)), handle, shape);
    return send_request(remote_of(device), &message, WIRE__REPLY__KIND_DONE, err);
}

static bool add_segment(struct device *device, uint32_t handle, const struct segment *segment,
                        struct error *err) {
    struct message message = {0};
    encode_add_segment(&message, next_ticket(remote_of(device)), handle, segment);
    return send_request(remote_of(device), &message, WIRE__REPLY__KIND_DONE, err);
}

static bool synchronise(struct device *device, struct error *err) {
    struct remote *remote = remote_of(device);
    bool ok = conclude(remote, true, err);
    while (ok && remote->channel.n_answered < remote->channel.n_sent)
        ok = await_replies(remote, err);
    return ok;
}

static bool release(struct device *device, const uint32_t *kept, size_t n_kept, struct error *err) {
    struct remote *remote = remote_of(device);
    struct message message = {0};
    encode_release(&message, next_ticket(remote), kept, n_kept);
    const bool ok =
        send_request(remote, &message, WIRE__REPLY__KIND_DONE, err) && synchronise(device, err);
    buffer_truncate(&remote->wanted, 0); /* of a load that was given up */
    drop_transfers(remote);
    return ok;
}

static bool measure(struct device *device, const struct speed_trial *trial, struct speed *speed,
                    struct error *err) {
    struct remote *remote = remote_of(device);
    struct message message = {0};
    encode_measure(&message, next_ticket(remote), trial);
    const bool ok =
        send_request(remote, &message, WIRE__REPLY__KIND_SPEED, err) && synchronise(device, err);
    *speed = remote->speed;
    return ok;
}

static bool echo(struct device *device, size_t bytes, struct error *err) {
    void *zeros = calloc(bytes + 1, 1);
    if (!zeros)
        return fail_no_memory(err);
    struct message message = {0};
    encode_echo(&message, next_ticket(remote_of(device)), zeros, bytes);
    free(zeros);
    return send_request(remote_of(device), &message, WIRE__REPLY__KIND_DONE, err) &&
           synchronise(device, err);
}

static bool offer_weight(struct device *device, uint32_t handle, const struct weight_shape *shape,
                         const struct weight_content *content, struct error *err) {
    struct message message = {0};
    encode_offer_weight(&message, next_ticket(remote_of(device)), handle, shape, content);
    return send_request(remote_of(device), &message, WIRE__REPLY__KIND_WANTED, err);
}

static bool wanted_strips(struct device *device, struct buffer *indices, struct error *err) {
    struct remote *remote = remote_of(device);
    struct buffer *wanted = &remote->wanted;
    bool ok = conclude(remote, true, err);
    while (ok && wanted->size == 0)
        ok = await_replies(remote, err);
    if (!ok)
        return false;
    const size_t bytes = (1 + (size_t)*BUFFER_ITEMS(wanted, uint32_t)) * sizeof(uint32_t);
    buffer_append(indices, wanted->data + sizeof(uint32_t), bytes - sizeof(uint32_t));
    memmove(wanted->data, wanted->data + bytes, wanted->size - bytes);
    buffer_truncate(wanted, wanted->size - bytes);
    return !indices->failed || fail_no_memory(err);
}

static bool write_strip(struct device *device, uint32_t handle, uint32_t index, const void *rows,
                        size_t bytes, struct error *err) {
    struct message message = {0};
    encode_write_strip(&message, next_ticket(remote_of(device)), handle, index, rows, bytes);
    return send_request(remote_of(device), &message, WIRE__REPLY__KIND_DONE, err);
}

static bool send_step(struct remote *remote, struct message *message, struct error *err) {
    assert(remote->has_failed || remote->n_submitted - remote->n_collected < DEVICE_MAX_STEPS);
    remote->n_submitted++;
    return send_request(remote, message, WIRE__REPLY__KIND_RESULT, err);
}

static bool submit(struct device *device, uint32_t segment, const struct step *step,
                   const float *input, size_t n_input, struct error *err) {
    struct message message = {0};
    encode_run(&message, next_ticket(remote_of(device)), segment, step, input, n_input);
    return send_step(remote_of(device), &message, err);
}

static bool resume(struct device *device, uint32_t segment, const struct sum *sum,
                   struct error *err) {
    struct message message = {0};
    encode_resume(&message, next_ticket(remote_of(device)), segment, sum);
    return send_step(remote_of(device), &message, err);
}

static void cancel(struct device *device, size_t n_later) {
    channel_cancel(&remote_of(device)->channel, n_later);
}

static bool collect(struct device *device, const struct step_result **result, struct error *err) {
    struct remote *remote = remote_of(device);
    *result = NULL;
    if (!read_replies(remote, true, err))
        return false;
    if (remote->n_collected < remote->n_results) {
        const struct answer *answer = &remote->answers[remote->n_collected++ % N_ANSWERS];
        device->result_seconds = answer->stats.busy_seconds - remote->stats.busy_seconds;
        remote->stats = answer->stats;
        *result = &answer->result;
    }
    return true;
}

static bool transfer(struct device *device, const struct transfer *transfer, struct error *err) {
    struct message message = {0};
    encode_transfer(&message, next_ticket(remote_of(device)), transfer);
    return send_request(remote_of(device), &message, WIRE__REPLY__KIND_TRANSFERRED, err);
}

static bool collect_transfer(struct device *device, struct transfer_result *result,
                             struct error *err) {
    struct remote *remote = remote_of(device);
    *result = (struct transfer_result){.has_come = false};
    message_clear(transferred_at(remote, remote->n_transfers_collected + DEVICE_MAX_TRANSFERS));
    if (!read_replies(remote, false, err))
        return false;
    if (remote->n_transfers_collected < remote->n_transferred)
        *result = decode_transferred(transferred_at(remote, remote->n_transfers_collected++));
    return true;
}

/* A request sent since the last collect may have used up the socket's one signal. */
static int descriptor(struct device *device) {
    struct remote *remote = remote_of(device);
    struct link *link = remote->channel.link;
    bool is_ready = remote->n_collected < remote->n_results || link_has_input(link);
    return is_ready ? doorbell_descriptor(remote->always_ready) : link_descriptor(link);
}

static bool check(struct device *device, bool is_needed, struct error *err) {
    struct remote *remote = remote_of(device);
    remote_lease_count_memory(remote->lease, &device->info);
    return conclude(
        remote,
        !remote->has_failed && remote_lease_check(remote->lease, is_needed, &remote->failure), err);
}

static struct device_stats stats(struct device *device) {
    struct remote *remote = remote_of(device);
    struct device_stats stats = remote->stats;
    stats.wire_bytes += link_wire_bytes(remote->channel.link);
    stats.round_trip_s = remote_lease_round_trip_s(remote->lease);
    return stats;
}

static void free_remote(struct device *device) {
    struct remote *remote = remote_of(device);
    channel_close(&remote->channel); /* first, so that unsent weights do not hold up the goodbye */
    remote_lease_free(remote->lease);
    for (size_t i = 0; i < N_ANSWERS; i++)
        message_clear(&remote->answers[i].message);
    drop_transfers(remote);
    message_clear(&remote->asked);
    socket_context_free(remote->context);
    doorbell_free(remote->always_ready);
    buffer_free(&remote->row_bytes);
    buffer_free(&remote->wanted);
    keys_wipe(&remote->origin.keys);
    free(remote);
}

static const struct device_ops remote_ops = {
    .free = free_remote,
    .measure = measure,
    .echo = echo,
    .offer_weight = offer_weight,
    .wanted_strips = wanted_strips,
    .write_strip = write_strip,
    .add_weight = add_weight,
    .write_weight = write_weight,
    .add_state = add_state,
    .add_segment = add_segment,
    .release = release,
    .sync = synchronise,
    .submit = submit,
    .resume = resume,
    .cancel = cancel,
    .collect = collect,
    .descriptor = descriptor,
    .transfer = transfer,
    .collect_transfer = collect_transfer,
    .check = check,
    .stats = stats,
};

static bool connect_remote(struct remote *remote, const struct remote_target *target,
                           uint32_t index, struct remote_grant *grant, struct error *err) {
    remote->interrupted = target->settings->interrupted;
    remote->always_ready = doorbell_new(err);
    remote->context = remote->always_ready ? socket_context_new(err) : NULL;
    if (remote->context)
        remote->lease = remote_lease_new(remote->context, target, index, grant, err);
    if (!remote->lease)
        return false;
    doorbell_ring(remote->always_ready);
    grant->device.can_link = target->keys || address_is_loopback(&target->address);
    remote->device.info = grant->device;
    remote->origin = (struct remote_origin){.endpoint = target->endpoint,
                                            .address = target->address,
                                            .index = index,
                                            .lease = grant->lease,
                                            .is_keyed = target->keys};
    if (target->keys)
        remote->origin.keys = *target->keys;
    return channel_open(&remote->channel, remote->context, target, grant->lease, err);
}

void remote_device_set_role(struct device *device, const Wire__Role *role) {
    remote_lease_set_role(remote_of(device)->lease, role);
}

const struct remote_origin *remote_device_origin(struct device *device) {
    return &remote_of(device)->origin;
}

struct ticket remote_device_ticket(struct device *device) {
    return next_ticket(remote_of(device));
}

bool remote_device_send(struct device *device, struct message *request, struct error *err) {
    return send_request(remote_of(device), request, WIRE__REPLY__KIND_DONE, err);
}

const Wire__Reply *remote_device_ask(struct device *device, struct message *request,
                                     Wire__Reply__KindCase kind, struct meanwhile meanwhile,
                                     struct error *err) {
    struct remote *remote = remote_of(device);
    if (!send_request(remote, request, kind, err))
        return NULL;
    for (;;) {
        link_wait(remote->channel.link, -1, silence_check_s);
        if (!read_replies(remote, false, err))
            return NULL;
        if (remote->channel.n_answered == remote->channel.n_sent)
            break;
        if (!meanwhile.call(meanwhile.context, err))
            return NULL;
    }
    message_share(request, &remote->asked);
    message_clear(&remote->asked);
    return message_reply(request, err);
}

bool remote_device_tend(struct device *device, struct error *err) {
    return read_replies(remote_of(device), false, err);
}

struct device *remote_device_new(const struct remote_target *target, uint32_t index,
                                 struct remote_grant *grant, struct error *err) {
    struct remote *remote = calloc(1, sizeof *remote);
    if (!remote) {
        error_set(err, "out of memory");
        return NULL;
    }
    remote->device.ops = &remote_ops;
    if (connect_remote(remote, target, index, grant, err))
        return &remote->device;
    free_remote(&remote->device);
    return NULL;
}
