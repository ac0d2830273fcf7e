#include "worker/copies.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/doorbell.h"
#include "engine/base/platform.h"
#include "engine/base/thread.h"
#include "engine/base/units.h"
#include "worker/links.h"
#include "worker/log.h"
#include "worker/strip_flows.h"

enum { REST_MS = 1000 };

struct copy {
    struct listener *listener;
    struct route route;
    struct thread thread;
    struct doorbell *doorbell;
    struct message request; /* the copy's thread's while `has_request`, else the socket thread's */
    atomic_bool has_request, is_stopping, has_ended;

    bool has_own_files; /* which are nearer than any peer */
    struct lease_links links;
    struct strip_flows flows;
};

/* A strip that is asked about will soon be read, so it must not make room for the others. */
static bool take_stock(struct copy *copy, struct message *reply, struct error *err) {
    size_t count;
    const struct hash *hashes = decode_stock_hashes(&copy->request, &count, err);
    struct buffer is_held = {0};
    for (size_t i = 0; hashes && i < count && !copy->is_stopping; i++)
        BUFFER_PUSH(&is_held, uint8_t, strip_cache_touch(copy->flows.cache, &hashes[i]));
    if (hashes)
        encode_stock(reply, copy->has_own_files ? 0 : strip_cache_limit(copy->flows.cache),
                     &is_held);
    buffer_free(&is_held);
    return hashes;
}

static bool add_strips(struct copy *copy, bool are_taken, struct error *err) {
    size_t count;
    const struct listed_strip *strips =
        decode_listed_strips(&copy->request, are_taken, &count, err);
    return strips && flows_add(&copy->flows, strips, count, are_taken, err);
}

static bool carry_out(struct copy *copy, struct message *reply, struct error *err) {
    const Wire__Request *request = message_request(&copy->request, err);
    if (!request)
        return false;
    switch (request->kind_case) {
    case WIRE__REQUEST__KIND_TAKE_STOCK:
        return take_stock(copy, reply, err);
    case WIRE__REQUEST__KIND_OPEN_LINKS:
        return links_open(&copy->links, request, reply, err);
    case WIRE__REQUEST__KIND_CONNECT_LINKS:
        return links_connect(&copy->links, request->connect_links, err);
    case WIRE__REQUEST__KIND_COPY_STRIPS:
        return (copy->links.mesh || fail(err, "there are no links to copy strips over")) &&
               add_strips(copy, false, err) && add_strips(copy, true, err);
    case WIRE__REQUEST__KIND_QUERY_COPY:
        encode_copied(reply, copy->flows.taken_bytes, flows_are_taking(&copy->flows));
        return true;
    default:
        return fail(err, "that request needs a lease");
    }
}

static void answer(struct copy *copy) {
    struct message reply = {0};
    struct error err;
    if (!carry_out(copy, &reply, &err))
        encode_refusal(&reply, 0, err.message);
    else if (reply.n_frames == 0)
        encode_done(&reply, 0);
    message_clear(&copy->request);
    copy->has_request = false;
    listener_send(copy->listener, &copy->route, &reply);
}

/* Moves some strips, or else waits for a reason to try again. */
static void work_or_rest(struct copy *copy, struct buffer *descriptors) {
    struct peers *peers = copy->links.mesh ? mesh_peers(copy->links.mesh) : NULL;
    buffer_truncate(descriptors, 0);
    if (peers && mesh_is_connecting(copy->links.mesh))
        peers->ops->watch(peers, NULL, 0, descriptors);
    else if (peers && flows_advance(&copy->flows, peers))
        return;
    else if (peers)
        flows_watch(&copy->flows, peers, descriptors);
    BUFFER_PUSH(descriptors, struct pollfd, .fd = doorbell_descriptor(copy->doorbell),
                .events = POLLIN);
    poll(BUFFER_ITEMS(descriptors, struct pollfd), BUFFER_COUNT(descriptors, struct pollfd),
         REST_MS);
    doorbell_reset(copy->doorbell);
}

/* A frozen master keeps its connection open, so a copy also ends as a silent lease does. */
static void *run(void *argument) {
    struct copy *copy = argument;
    struct buffer descriptors = {0};
    platform_name_thread("copy");
    for (double heard_at = clock_seconds();
         !copy->is_stopping && clock_seconds() - heard_at < LEASE_MS / 1000.0;) {
        if (copy->has_request) {
            answer(copy);
            heard_at = clock_seconds();
        }
        work_or_rest(copy, &descriptors);
    }
    if (copy->flows.partners.size > 0)
        log_line("strips: %s taken from peers, %s given to peers",
                 units_size(copy->flows.taken_bytes).text,
                 units_size(copy->flows.given_bytes).text);
    buffer_free(&descriptors);
    flows_clear(&copy->flows);
    links_clear(&copy->links);
    copy->has_ended = true;
    return NULL;
}

static void stop(struct copy *copy) {
    if (!atomic_exchange(&copy->is_stopping, true))
        doorbell_ring(copy->doorbell);
}

static void copy_free(struct copy *copy) {
    thread_join(&copy->thread);
    message_clear(&copy->request);
    doorbell_free(copy->doorbell);
    free(copy);
}

static struct copy *copy_new(const struct copies *copies, const struct route *route,
                             const char *master_address, struct error *err) {
    struct copy *copy = malloc(sizeof *copy);
    if (!copy) {
        error_set(err, "out of memory");
        return NULL;
    }
    *copy = (struct copy){
        .listener = copies->listener,
        .route = *route,
        .doorbell = doorbell_new(err),
        .has_own_files = copies->sources->model_folder,
        .links = {.address = listener_link_address(copies->listener, 0),
                  .dialling = links_dialling(listener_is_keyed(copies->listener), master_address)},
        .flows.cache = copies->sources->cache};
    clock_gettime(CLOCK_REALTIME, &copy->flows.spared_since);
    if (copy->doorbell && thread_start(&copy->thread, run, copy, err))
        return copy;
    copy_free(copy);
    return NULL;
}

static struct copy *find(const struct copies *copies, const struct route *route) {
    for (size_t i = 0; i < MAX_COPIES; i++) {
        struct copy *copy = copies->items[i];
        if (copy && copy->route.size == route->size &&
            memcmp(copy->route.bytes, route->bytes, route->size) == 0)
            return copy;
    }
    return NULL;
}

static struct copy *add(struct copies *copies, const struct route *route,
                        const char *master_address, struct error *err) {
    for (size_t i = 0; copies->sources->cache && i < MAX_COPIES; i++)
        if (!copies->items[i])
            return copies->items[i] = copy_new(copies, route, master_address, err);
    error_set(err, copies->sources->cache ? "too many copies of strips are under way"
                                          : "this worker has no weight cache");
    return NULL;
}

bool copies_claim(const struct copies *copies, const Wire__Request *request,
                  const struct route *route) {
    const Wire__Request__KindCase kind = request->kind_case;
    return kind == WIRE__REQUEST__KIND_TAKE_STOCK || kind == WIRE__REQUEST__KIND_COPY_STRIPS ||
           kind == WIRE__REQUEST__KIND_QUERY_COPY || (request->lease == 0 && find(copies, route));
}

bool copies_take(struct copies *copies, const struct route *route, struct message *message,
                 struct error *err) {
    struct copy *copy = find(copies, route);
    const Wire__Request *request = (const Wire__Request *)message->header;
    if (!copy && request->kind_case != WIRE__REQUEST__KIND_TAKE_STOCK)
        return fail(err, "no copy of strips is under way on this connection");
    if (!copy && !(copy = add(copies, route, listener_sender(message), err)))
        return false;
    if (copy->has_request)
        return fail(err, "a copy of strips takes one request at a time");
    message_share(&copy->request, message);
    copy->has_request = true;
    doorbell_ring(copy->doorbell);
    return true;
}

/* One that is still at its disk is freed by a later call, so that this never waits. */
void copies_prune(struct copies *copies) {
    for (size_t i = 0; i < MAX_COPIES; i++) {
        struct copy *copy = copies->items[i];
        if (copy && copy->has_ended) {
            copy_free(copy);
            copies->items[i] = NULL;
        } else if (copy && !listener_is_connected(copies->listener, &copy->route)) {
            stop(copy);
        }
    }
}

void copies_clear(struct copies *copies) {
    for (size_t i = 0; i < MAX_COPIES; i++) {
        if (copies->items[i]) {
            stop(copies->items[i]);
            copy_free(copies->items[i]);
        }
        copies->items[i] = NULL;
    }
}
