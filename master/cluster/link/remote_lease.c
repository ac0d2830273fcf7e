#include "master/cluster/link/remote_lease.h"

#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/doorbell.h"
#include "engine/base/thread.h"
#include "proto/encoding.h"
#include "proto/socket.h"

static const double cancel_check_s = 0.05, longest_tick_s = 0.25, goodbye_wait_s = 1;
/* A worker may be freeing what a dead master held, as this one's last run perhaps. */
enum { FREEING_WAIT_S = 5, FREEING_PAUSE_MS = 50 };
/* While nobody waits for the worker, pings only keep the lease. */
static const double rest_after_s = 1, resting_tick_s = LEASE_MS / 1000.0 / 6;

struct remote_lease {
    uint64_t id;
    double timeout_s;
    struct link *link;
    struct thread thread;
    struct doorbell *doorbell; /* rung for a stop, or at the end of a rest */
    bool awaits_pong;
    double pinged_at;

    atomic_bool is_stopping, is_resting;
    _Atomic double checked_at, round_trip_s;
    _Atomic uint64_t silence_us, free_bytes, others_bytes;
    atomic_bool is_lost;
    struct error loss; /* written once, before is_lost */

    pthread_mutex_t lock; /* for the first two */
    struct buffer role;   /* packed */
    uint64_t n_roles_set, n_roles_sent, n_roles_heard;
};

static bool check_progress(const struct remote_lease *lease, uint32_t stalled_ms,
                           struct error *err) {
    return stalled_ms < lease->timeout_s * 1000 ||
           fail(err,
                "its compute is stuck: it answers, but has got nowhere for %g s (--rpc-timeout)",
                lease->timeout_s);
}

const Wire__Reply *remote_read_reply(struct message *message, struct error *err) {
    const Wire__Reply *reply = message_reply(message, err);
    if (!reply) {
        error_prefix(err, "its reply cannot be read");
    } else if (reply->kind_case == WIRE__REPLY__KIND_REFUSAL) {
        decode_text(err->message, sizeof err->message / 2, reply->refusal);
        return NULL;
    }
    return reply;
}

static void encode_hello(struct message *message, const struct remote_target *target,
                         uint32_t device, bool can_wait) {
    char host[256] = "", master[96];
    gethostname(host, sizeof host - 1);
    snprintf(master, sizeof master, "%.64s (pid %ld)", host, (long)getpid());
    Wire__Version version = protocol_version();
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.version = &version;
    hello.has_can_wait = hello.can_wait = can_wait;
    hello.device = device;
    hello.max_threads = target->settings->max_threads;
    hello.has_prefetches = hello.prefetches = target->prefetches;
    hello.master = master;
    Wire__Request request = encode_envelope((struct ticket){0}, WIRE__REQUEST__KIND_HELLO);
    request.hello = &hello;
    message_add_header(message, &request.base);
}

static bool read_grant(const Wire__Grant *wire, struct remote_grant *grant, struct error *err) {
    if (!wire || wire->n_devices < 1 || wire->n_devices > MAX_WORKER_DEVICES)
        return fail(err, "its welcome is malformed");
    *grant = (struct remote_grant){
        .lease = wire->lease,
        .n_devices = wire->n_devices,
        .device = {.hardware = {.free_bytes = wire->memory->free_bytes,
                                .n_threads = wire->n_threads,
                                .features = wire->features},
                   .formats = wire->formats,
                   .worker = wire->worker,
                   .takes_strips = wire->takes_strips,
                   .others_bytes = wire->memory->others_bytes},
    };
    struct backend_info *hardware = &grant->device.hardware;
    decode_text(hardware->name, sizeof hardware->name, wire->name);
    decode_text(hardware->description, sizeof hardware->description, wire->description);
    decode_text(grant->holders, sizeof grant->holders, wire->holders);
    return true;
}

bool remote_check_version(const Wire__Version *version, struct error *err) {
    char program[32];
    decode_text(program, sizeof program, version->program);
    return version->protocol == PROTOCOL_VERSION ||
           fail(err,
                "the worker is Shoal %s with protocol %u, but this master is Shoal " SHOAL_VERSION
                " with protocol %d; " SAME_VERSION_ADVICE,
                program, version->protocol, PROTOCOL_VERSION);
}

static const Wire__Welcome *read_welcome(struct message *message, struct error *err) {
    const Wire__Reply *reply = message_reply(message, err);
    if (reply && !remote_read_reply(message, err))
        return NULL;
    if (reply && reply->kind_case == WIRE__REPLY__KIND_WELCOME)
        return remote_check_version(reply->welcome->version, err) ? reply->welcome : NULL;
    error_set(err, "it answers a hello with something else, so it is not a Shoal worker");
    return NULL;
}

/* The welcome lives in `message`. */
static const Wire__Welcome *await_welcome(struct remote_lease *lease,
                                          const struct remote_target *target, uint32_t device,
                                          struct message *message, struct error *err) {
    const double deadline = clock_seconds() + FREEING_WAIT_S;
    for (;; poll(NULL, 0, FREEING_PAUSE_MS)) {
        const bool can_wait = clock_seconds() < deadline;
        message_clear(message);
        encode_hello(message, target, device, can_wait);
        const Wire__Welcome *welcome =
            connect_ask(lease->link, target, message, err) ? read_welcome(message, err) : NULL;
        if (!welcome || !welcome->is_freeing || !can_wait)
            return welcome;
    }
}

static bool send_signal(struct remote_lease *lease, Wire__Request__KindCase kind,
                        struct error *err) {
    struct message message = {0};
    encode_signal(&message, lease->id, kind);
    return link_send(lease->link, &message, err);
}

/* The next round mends a failure. A role goes with each ping until one is answered. */
static void send_ping(struct remote_lease *lease) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Request request =
        encode_envelope((struct ticket){.lease = lease->id}, WIRE__REQUEST__KIND_PING);
    struct message message = {0};
    request.ping = &empty;
    pthread_mutex_lock(&lease->lock);
    lease->n_roles_sent = lease->n_roles_set;
    request.has_role = lease->n_roles_sent != lease->n_roles_heard;
    request.role =
        (ProtobufCBinaryData){.len = lease->role.size, .data = (uint8_t *)lease->role.data};
    message_add_header(&message, &request.base);
    pthread_mutex_unlock(&lease->lock);
    (void)!link_send(lease->link, &message, &(struct error){""});
}

/* Reads what has come, or mends a connection that has closed. Fails at the end of the lease. */
static bool read_pongs(struct remote_lease *lease, struct error *err) {
    bool is_open = link_is_open(lease->link);
    struct message message = {0};
    if (!link_receive(lease->link, &message)) {
        lease->awaits_pong &= is_open;
        return is_open || link_reopen(lease->link, err);
    }
    const Wire__Reply *reply = remote_read_reply(&message, err);
    bool ok = reply && (reply->kind_case == WIRE__REPLY__KIND_PONG && lease->awaits_pong
                            ? check_progress(lease, reply->pong->stalled_ms, err)
                            : fail(err, "it sent a reply that nothing asked for"));
    if (ok && reply->pong->memory) {
        lease->free_bytes = reply->pong->memory->free_bytes;
        lease->others_bytes = reply->pong->memory->others_bytes;
    }
    message_clear(&message);
    lease->round_trip_s = clock_seconds() - lease->pinged_at;
    lease->awaits_pong = false;
    lease->n_roles_heard = lease->n_roles_sent;
    remote_lease_note_life(lease);
    return ok;
}

static bool keep_alive(struct remote_lease *lease, struct error *err) {
    const double tick_s = fmin(lease->timeout_s / 10, longest_tick_s);
    double counted_at = lease->pinged_at = clock_seconds();
    while (!lease->is_stopping) {
        const bool rests = !lease->awaits_pong && counted_at - lease->checked_at > rest_after_s;
        lease->is_resting = rests;
        link_wait(lease->link, doorbell_descriptor(lease->doorbell),
                  rests ? resting_tick_s : tick_s);
        doorbell_reset(lease->doorbell);
        double now = clock_seconds();
        /* Time that this process spent resting or suspended is not the worker's silence. */
        lease->silence_us += rests ? 0 : (uint64_t)(fmin(now - counted_at, 2 * tick_s) * 1e6);
        counted_at = now;
        if (!read_pongs(lease, err))
            return false;
        if (lease->awaits_pong ||
            (now - lease->pinged_at < tick_s && link_state(lease->link) == LINK_READY))
            continue;
        lease->awaits_pong = true;
        lease->pinged_at = clock_seconds();
        send_ping(lease);
    }
    return true;
}

static void *renew(void *argument) {
    struct remote_lease *lease = argument;
    lease->is_lost = !keep_alive(lease, &lease->loss);
    return NULL;
}

/* Its memory is then free for the new one. If it has ended already, the refusal is as good. */
static bool end_old_lease(struct remote_lease *lease, const struct remote_target *target,
                          struct error *err) {
    struct message message = {0};
    encode_signal(&message, target->old_lease, WIRE__REQUEST__KIND_GOODBYE);
    const bool ok = !target->old_lease || connect_ask(lease->link, target, &message, err);
    message_clear(&message);
    return ok;
}

static bool take(struct remote_lease *lease, void *context, const struct remote_target *target,
                 uint32_t device, struct remote_grant *grant, struct error *err) {
    *grant = (struct remote_grant){0};
    lease->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    lease->timeout_s = target->settings->timeout_s;
    lease->doorbell = doorbell_new(err);
    lease->link = lease->doorbell ? link_new(context, &target->address, target->keys, err) : NULL;
    struct message message = {0};
    const Wire__Welcome *welcome = lease->link && end_old_lease(lease, target, err)
                                       ? await_welcome(lease, target, device, &message, err)
                                       : NULL;
    const bool is_granted = welcome && read_grant(welcome->grant, grant, err);
    const bool ok = is_granted && check_progress(lease, welcome->grant->stalled_ms, err);
    grant->is_stuck = is_granted && !ok;
    message_clear(&message);
    lease->id = grant->lease;
    lease->free_bytes = grant->device.hardware.free_bytes;
    lease->others_bytes = grant->device.others_bytes;
    return ok && thread_start(&lease->thread, renew, lease, err);
}

struct remote_lease *remote_lease_new(void *context, const struct remote_target *target,
                                      uint32_t device, struct remote_grant *grant,
                                      struct error *err) {
    struct remote_lease *lease = calloc(1, sizeof *lease);
    if (lease ? take(lease, context, target, device, grant, err) : fail_no_memory(err))
        return lease;
    remote_lease_free(lease);
    return NULL;
}

/* A silent worker is not waited for, but it still gets a moment in which to be sent the goodbye. */
static void say_goodbye(struct remote_lease *lease) {
    struct error err;
    bool is_alive = remote_lease_check(lease, false, &err);
    double deadline = clock_seconds() + (is_alive ? goodbye_wait_s : cancel_check_s);
    if (!send_signal(lease, WIRE__REQUEST__KIND_GOODBYE, &err))
        return;
    struct message message = {0};
    int n_replies_due = 1 + lease->awaits_pong;
    while (n_replies_due > 0 && link_is_open(lease->link) && clock_seconds() < deadline) {
        link_wait(lease->link, -1, deadline - clock_seconds());
        n_replies_due -= link_receive(lease->link, &message);
    }
    message_clear(&message);
}

void remote_lease_free(struct remote_lease *lease) {
    if (!lease)
        return;
    if (lease->thread.is_started) {
        lease->is_stopping = true;
        doorbell_ring(lease->doorbell);
        thread_join(&lease->thread);
    }
    if (lease->id)
        say_goodbye(lease);
    link_free(lease->link);
    doorbell_free(lease->doorbell);
    buffer_free(&lease->role);
    free(lease);
}

bool remote_lease_check(struct remote_lease *lease, bool is_needed, struct error *err) {
    if (is_needed)
        lease->checked_at = clock_seconds();
    if (is_needed && atomic_exchange(&lease->is_resting, false))
        doorbell_ring(lease->doorbell);
    if (lease->is_lost)
        return fail(err, "%s", lease->loss.message);
    return (double)lease->silence_us < lease->timeout_s * 1e6 ||
           fail(err, "silent for %g s (--rpc-timeout): the worker is frozen, asleep or cut off",
                lease->timeout_s);
}

void remote_lease_set_role(struct remote_lease *lease, const Wire__Role *role) {
    const size_t bytes = wire__role__get_packed_size(role);
    pthread_mutex_lock(&lease->lock);
    buffer_free(&lease->role);
    uint8_t *packed = bytes <= MAX_ROLE_BYTES ? buffer_extend(&lease->role, bytes) : NULL;
    if (packed)
        wire__role__pack(role, packed);
    lease->n_roles_set++;
    pthread_mutex_unlock(&lease->lock);
    (void)!remote_lease_check(lease, true, &(struct error){""}); /* it ends a rest */
}

void remote_lease_note_life(struct remote_lease *lease) {
    lease->silence_us = 0;
}

double remote_lease_round_trip_s(const struct remote_lease *lease) {
    return lease->round_trip_s;
}

void remote_lease_count_memory(const struct remote_lease *lease, struct device_info *info) {
    info->others_bytes = lease->others_bytes;
    info->hardware.free_bytes = lease->free_bytes;
}
