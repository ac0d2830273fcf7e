#include "worker/server.h"

#include <math.h>
#include <sodium.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/thread.h"
#include "kernels/format.h"
#include "worker/copies.h"
#include "worker/log.h"
#include "worker/requests.h"
#include "worker/runner.h"
#include "worker/status.h"

struct server {
    uint64_t id;
    struct listener *listener;
    struct offers *offers;
    struct runner *runners[MAX_WORKER_DEVICES];
    struct lease_table leases;
    struct copies copies;
    struct work_item *incoming; /* what the next message is received into */
    struct thread thread;
    atomic_bool is_stopping;
};

static void encode_welcome(struct message *message, Wire__Grant *grant, bool is_freeing) {
    Wire__Version version = protocol_version();
    Wire__Welcome welcome = WIRE__WELCOME__INIT;
    welcome.version = &version;
    welcome.grant = grant;
    welcome.has_is_freeing = welcome.is_freeing = is_freeing;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.kind_case = WIRE__REPLY__KIND_WELCOME;
    reply.welcome = &welcome;
    message_add_header(message, &reply.base);
}

static Wire__Memory memory_of(const struct server *server, const struct lease *lease) {
    Wire__Memory memory = WIRE__MEMORY__INIT;
    memory.free_bytes = offer_free_bytes(&server->offers->items[lease->device]) + lease->held_bytes;
    memory.others_bytes = leases_others_bytes(&server->leases, lease);
    return memory;
}

static void encode_grant(struct message *reply, struct server *server, const struct lease *lease) {
    const struct offer *offer = &server->offers->items[lease->device];
    struct backend_info *info = &offer->backend->info;
    struct buffer holders = {0};
    leases_describe_others(&server->leases, lease, &holders);

    Wire__Memory memory = memory_of(server, lease);
    Wire__Grant grant = WIRE__GRANT__INIT;
    grant.lease = lease->id;
    grant.worker = server->id;
    grant.n_devices = (uint32_t)server->offers->count;
    grant.name = info->name;
    grant.description = info->description;
    bool is_capped = lease->max_threads > 0 && lease->max_threads < info->n_threads;
    grant.n_threads = is_capped ? lease->max_threads : info->n_threads;
    grant.memory = &memory;
    grant.formats = backend_info_formats(info);
    grant.features = info->features;
    grant.holders = (char *)buffer_text(&holders);
    grant.takes_strips = sources_take_strips(offer->sources);
    grant.stalled_ms = runner_stalled_ms(server->runners[lease->device]);
    encode_welcome(reply, &grant, false);
    buffer_free(&holders);
}

static void note_disconnections(struct server *server, double now) {
    for (size_t i = 0; i < server->leases.count; i++) {
        struct lease *lease = server->leases.items[i];
        if (lease->disconnected_at == 0 && !listener_is_connected(server->listener, &lease->route))
            lease->disconnected_at = now;
    }
}

static bool greet(struct server *server, const Wire__Hello *hello, const char *address,
                  struct message *reply, struct error *err) {
    if (hello->version->protocol != PROTOCOL_VERSION) {
        log_line("turned away a master at %s: it speaks protocol %u, and this worker protocol "
                 "%d; " SAME_VERSION_ADVICE,
                 address, hello->version->protocol, PROTOCOL_VERSION);
        encode_welcome(reply, NULL, false);
        return true;
    }
    if (hello->device >= server->offers->count)
        return fail(err, "there is no device %u", hello->device);
    note_disconnections(server, clock_seconds());
    if ((leases_contest(&server->leases, hello->device) ||
         runner_is_freeing(server->runners[hello->device])) &&
        hello->can_wait) {
        encode_welcome(reply, NULL, true);
        return true;
    }
    struct lease *lease = leases_add(&server->leases, hello, address, err);
    if (!lease)
        return false;
    lease_note_route(lease, &server->incoming->route);
    lease->links.address = listener_link_address(server->listener, lease->device);
    lease->links.dialling = links_dialling(listener_is_keyed(server->listener), address);
    log_line("%s took a lease on %s%s", lease->master,
             server->offers->items[lease->device].backend->info.name,
             lease->prefetches ? ", to send weights ahead" : "");
    encode_grant(reply, server, lease);
    return true;
}

static void hand_over(struct server *server, struct lease *lease, struct work_item *item,
                      enum work_kind kind) {
    item->kind = kind;
    item->lease = lease;
    runner_push(server->runners[lease->device], item);
}

/* Takes `item`. Its compute thread frees the lease, and only then answers a goodbye. One that has
 * never asked for anything need not wait for that thread, which may be stuck. */
static void end_lease(struct server *server, struct lease *lease, struct work_item *item,
                      const char *reason) {
    log_line("the lease of %s ended: %s", lease->master, reason);
    leases_remove(&server->leases, lease);
    if (lease->n_admitted > 0) {
        hand_over(server, lease, item, WORK_END);
        return;
    }
    free(lease);
    struct message reply = {0};
    if (item->route.size > 0) {
        encode_done(&reply, 0);
        listener_send(server->listener, &item->route, &reply);
    }
    work_item_free(item);
}

static void answer_ping(struct message *reply, struct server *server, const struct lease *lease) {
    struct runner *runner = server->runners[lease->device];
    const bool is_settled = lease->n_finished == lease->n_admitted && !runner_is_freeing(runner) &&
                            !leases_are_prefetching(&server->leases, lease->device);
    Wire__Memory memory = memory_of(server, lease);
    Wire__Pong pong = WIRE__PONG__INIT;
    pong.stalled_ms = runner_stalled_ms(runner);
    pong.memory = is_settled ? &memory : NULL;
    encode_pong(reply, &pong);
}

static bool answer_status_query(struct server *server, const Wire__StatusQuery *query,
                                struct message *reply, struct error *err) {
    if (!query->version || query->version->protocol != PROTOCOL_VERSION)
        return fail(err,
                    "the worker is Shoal " SHOAL_VERSION
                    " with protocol %d, but this master has another protocol; " SAME_VERSION_ADVICE,
                    PROTOCOL_VERSION);
    status_encode(reply, server->offers, &server->leases);
    return true;
}

/* Fills `reply`, if there is one at once, or hands the incoming item over. */
static bool dispatch(struct server *server, const Wire__Request *request, struct message *reply,
                     struct error *err) {
    struct work_item *item = server->incoming;
    if (request->kind_case == WIRE__REQUEST__KIND_HELLO)
        return greet(server, request->hello, listener_sender(&item->message), reply, err);
    if (request->kind_case == WIRE__REQUEST__KIND_STATUS)
        return answer_status_query(server, request->status, reply, err);
    if (request->kind_case == WIRE__REQUEST__KIND__NOT_SET)
        return fail(err, "Shoal " SHOAL_VERSION " does not know this kind of request");
    if (copies_claim(&server->copies, request, &item->route))
        return copies_take(&server->copies, &item->route, &item->message, err);
    struct lease *lease = leases_renew(&server->leases, request->lease);
    if (!lease)
        return fail(err,
                    "the worker has no such lease: it was restarted, or this master was cut off, "
                    "or silent for %d s",
                    LEASE_MS / 1000);
    if (request->kind_case == WIRE__REQUEST__KIND_PING) {
        if (request->has_role && !lease_note_role(lease, request->role, err))
            return false;
        lease_note_route(lease, &item->route);
        answer_ping(reply, server, lease);
        return true;
    }
    if (request->kind_case == WIRE__REQUEST__KIND_CANCEL) {
        lease_cancel(lease, request->cancel);
        runner_wake(server->runners[lease->device]);
        return true;
    }
    item->number = request->number;
    if (request->kind_case == WIRE__REQUEST__KIND_GOODBYE) {
        end_lease(server, lease, item, "it said goodbye");
    } else if (lease_has_admitted(lease, item->number)) {
        if (!lease_admit_repeat(lease, err))
            return false;
        message_clear(&item->message);
        hand_over(server, lease, item, WORK_REPEAT);
    } else if (lease_admit(lease, item->number, message_bytes(&item->message), err)) {
        hand_over(server, lease, item, WORK_REQUEST);
    } else {
        return false;
    }
    server->incoming = NULL;
    return true;
}

static void handle_incoming(struct server *server) {
    struct message reply = {0};
    struct error err;
    const Wire__Request *request = message_request(&server->incoming->message, &err);
    uint64_t number = request ? request->number : 0;
    if (!request || !dispatch(server, request, &reply, &err))
        encode_refusal(&reply, number, err.message);
    if (!server->incoming)
        return;
    if (reply.n_frames > 0)
        listener_send(server->listener, &server->incoming->route, &reply);
    message_clear(&server->incoming->message);
}

/* Ends the leases that run out by `now`, and returns when the next one will. */
static double end_leases_until(struct server *server, double now) {
    double next = INFINITY;
    for (size_t i = server->leases.count; i-- > 0;) {
        struct lease *lease = server->leases.items[i];
        struct work_item *item = lease_expiry(lease) <= now ? work_item_new() : NULL;
        if (item)
            end_lease(server, lease, item,
                      server->is_stopping          ? "the worker is stopping"
                      : lease->disconnected_at > 0 ? "its connection closed"
                                                   : "it has gone silent");
        else
            next = fmin(next, lease_expiry(lease));
    }
    return next;
}

static void *serve(void *argument) {
    struct server *server = argument;
    while (!server->is_stopping) {
        double now = clock_seconds();
        note_disconnections(server, now);
        copies_prune(&server->copies);
        double wait_s = end_leases_until(server, now) - now;
        int timeout_ms = isinf(wait_s) ? -1 : (int)ceil(fmax(wait_s, 0) * 1000);
        if (!server->incoming)
            server->incoming = work_item_new();
        struct work_item *item = server->incoming;
        if (item && listener_receive(server->listener, timeout_ms, &item->route, &item->message))
            handle_incoming(server);
    }
    end_leases_until(server, INFINITY);
    copies_clear(&server->copies);
    return NULL;
}

static bool start(struct server *server, struct error *err) {
    pthread_mutex_init(&server->leases.lock, NULL);
    if (sodium_init() < 0)
        return fail(err, "cannot start libsodium");
    randombytes_buf(&server->id, sizeof server->id);
    for (size_t i = 0; i < server->offers->count; i++) {
        server->runners[i] =
            runner_new(&server->offers->items[i], &server->leases, server->listener, err);
        if (!server->runners[i])
            return false;
    }
    return thread_start(&server->thread, serve, server, err);
}

struct server *server_new(struct listener *listener, struct offers *offers, struct error *err) {
    struct server *server = calloc(1, sizeof *server);
    if (!server) {
        error_set(err, "out of memory");
        return NULL;
    }
    server->listener = listener;
    server->offers = offers;
    server->copies = (struct copies){.listener = listener, .sources = offers->items[0].sources};
    if (start(server, err))
        return server;
    server_free(server);
    return NULL;
}

void server_free(struct server *server) {
    if (!server)
        return;
    server->is_stopping = true;
    listener_wake(server->listener);
    thread_join(&server->thread);
    for (size_t i = 0; i < server->offers->count; i++)
        runner_free(server->runners[i]);
    work_item_free(server->incoming);
    pthread_mutex_destroy(&server->leases.lock);
    free(server);
}
