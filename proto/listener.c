#include "proto/listener.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/doorbell.h"
#include "kernels/numbers.h"
#include "proto/socket.h"

/* libzmq asks whoever is bound here about each client's key, in these frames (RFC 27). */
#define ZAP_URL "inproc://zeromq.zap.01"
enum { ZAP_VERSION, ZAP_REQUEST_ID, ZAP_DOMAIN, ZAP_ADDRESS, ZAP_IDENTITY, ZAP_MECHANISM, ZAP_KEY };

enum { WAIT_SOCKET, WAIT_ZAP, WAIT_CONNECTIONS, WAIT_DOORBELL, N_WAITS };

/* A machine that lost power closed no connection, but resets each at the first packet once it is up
 * again. So a quiet connection is probed every second. Unanswered probes end it only after
 * ZMQ_TCP_MAXRT, and a frozen process's machine answers them. */
enum { PROBE_S = 1 };

struct listener {
    void *context, *socket, *zap;
    pthread_mutex_t lock; /* held around every call on `socket` */
    struct connections *connections;
    struct doorbell *doorbell;
    struct pollfd waits[N_WAITS];
    bool is_drained; /* the last receive found nothing, so the socket's descriptor can be trusted */
    uint8_t master_key[KEY_BYTES];
    void (*on_stranger)(const char *address);
    struct address address;
    uint16_t port, link_port;
};

/* Without a handler CURVE lets in any client, so this comes before listening. */
static bool require_keys(struct listener *listener, const struct keys *keys, struct error *err) {
    memcpy(listener->master_key, keys->peer, KEY_BYTES);
    listener->zap = socket_new(listener->context, ZMQ_REP, err);
    if (!listener->zap)
        return false;
    if (zmq_bind(listener->zap, ZAP_URL) != 0)
        return fail(err, "cannot check keys: %s", zmq_strerror(errno));
    return socket_set_int(listener->socket, ZMQ_CURVE_SERVER, 1, err) &&
           socket_set(listener->socket, ZMQ_CURVE_SECRETKEY, keys->secret, KEY_BYTES, err);
}

static const char *explain_bind_failure(int status) {
    if (status == EADDRINUSE)
        return "the port is in use; stop what is on it, or choose another with -p";
    if (status == EADDRNOTAVAIL || status == ENODEV)
        return "this machine has no such address; -H 0.0.0.0 listens on all that it has";
    return zmq_strerror(status);
}

static bool bind_to(struct listener *listener, const struct address *address, struct error *err) {
    if (!socket_set_int(listener->socket, ZMQ_IPV6, address_is_ipv6(address), err))
        return false;
    struct endpoint_text url = address_url(address);
    if (zmq_bind(listener->socket, url.text) != 0 ||
        zmq_getsockopt(listener->socket, ZMQ_LAST_ENDPOINT, url.text, &(size_t){sizeof url.text}))
        return fail(err, "%s", explain_bind_failure(errno));
    listener->port = (uint16_t)strtoul(strrchr(url.text, ':') + 1, NULL, 10);
    return true;
}

/* With a ZAP domain, libzmq refuses its oldest wire formats. Those have no greeting, so a web page
 * could speak them to a worker on loopback. */
static bool set_options(void *socket, struct error *err) {
    return socket_set(socket, ZMQ_ZAP_DOMAIN, "shoal", strlen("shoal"), err) &&
           socket_set_int(socket, ZMQ_TCP_KEEPALIVE_IDLE, PROBE_S, err) &&
           socket_set_int(socket, ZMQ_TCP_KEEPALIVE_INTVL, PROBE_S, err) &&
           socket_set_int(socket, ZMQ_TCP_KEEPALIVE_CNT, LEASE_MS / 1000 / PROBE_S, err);
}

static bool open_sockets(struct listener *listener, const struct listener_settings *settings,
                         struct error *err) {
    pthread_mutex_init(&listener->lock, NULL);
    listener->on_stranger = settings->on_stranger;
    listener->address = settings->address;
    listener->link_port = settings->link_port;
    listener->doorbell = doorbell_new(err);
    listener->context = listener->doorbell ? socket_context_new(err) : NULL;
    listener->socket = listener->context ? socket_new(listener->context, ZMQ_ROUTER, err) : NULL;
    if (!listener->socket || !set_options(listener->socket, err) ||
        (settings->keys && !require_keys(listener, settings->keys, err)) ||
        !(listener->connections = connections_new(listener->context, listener->socket, err)))
        return false;
    connections_update(listener->connections, 0); /* which arms its descriptor */
    int descriptors[N_WAITS] = {
        [WAIT_SOCKET] = socket_descriptor(listener->socket),
        [WAIT_ZAP] = listener->zap ? socket_descriptor(listener->zap) : -1,
        [WAIT_CONNECTIONS] = connections_descriptor(listener->connections),
        [WAIT_DOORBELL] = doorbell_descriptor(listener->doorbell),
    };
    for (size_t i = 0; i < N_WAITS; i++)
        listener->waits[i] = (struct pollfd){.fd = descriptors[i], .events = POLLIN};
    return bind_to(listener, &settings->address, err);
}

struct listener *listener_new(const struct listener_settings *settings, struct error *err) {
    struct listener *listener = calloc(1, sizeof *listener);
    if (listener ? open_sockets(listener, settings, err) : fail_no_memory(err))
        return listener;
    listener_free(listener);
    return NULL;
}

void listener_free(struct listener *listener) {
    if (!listener)
        return;
    if (listener->context) /* ZeroMQ's thread may be waiting for room to report a connection */
        zmq_ctx_shutdown(listener->context);
    socket_free(listener->socket);
    connections_free(listener->connections);
    socket_free(listener->zap);
    socket_context_free(listener->context);
    doorbell_free(listener->doorbell);
    pthread_mutex_destroy(&listener->lock);
    free(listener);
}

uint16_t listener_port(const struct listener *listener) {
    return listener->port;
}

bool listener_is_keyed(const struct listener *listener) {
    return listener->zap;
}

struct address listener_link_address(const struct listener *listener, uint32_t device) {
    return address_with_port(&listener->address,
                             listener->link_port ? (uint16_t)(listener->link_port + device) : 0);
}

static void judge_key(struct listener *listener, struct message *question) {
    struct frame key = message_frame(question, ZAP_KEY);
    bool is_master =
        key.size == KEY_BYTES && sodium_memcmp(key.data, listener->master_key, KEY_BYTES) == 0;
    if (!is_master) {
        struct frame sender = message_frame(question, ZAP_ADDRESS);
        char address[64];
        snprintf(address, sizeof address, "%.*s", (int)sender.size, (const char *)sender.data);
        listener->on_stranger(address);
    }
    const struct frame frames[] = {
        message_frame(question, ZAP_VERSION),
        message_frame(question, ZAP_REQUEST_ID),
        {is_master ? "200" : "400", 3},
        {"", 0}, /* the status's text */
        {"", 0}, /* the user */
        {"", 0}, /* metadata */
    };
    struct message answer = {0};
    for (size_t i = 0; i < COUNT_OF(frames); i++)
        message_add(&answer, frames[i].data, frames[i].size);
    struct error err;
    if (!message_send(&answer, listener->zap, &err))
        return; /* without an answer the handshake times out */
}

static void await_events(struct listener *listener, int timeout_ms) {
    if (poll(listener->waits, N_WAITS, timeout_ms) <= 0)
        return;
    if (listener->waits[WAIT_DOORBELL].revents)
        doorbell_reset(listener->doorbell);
    if (listener->waits[WAIT_CONNECTIONS].revents)
        connections_update(listener->connections, listener->port);
    struct message question = {0};
    while (listener->waits[WAIT_ZAP].revents && message_receive(&question, listener->zap))
        judge_key(listener, &question);
}

static bool receive_routed(void *socket, struct route *route, int *descriptor,
                           struct message *message) {
    zmq_msg_t first;
    if (!socket_receive(socket, &first))
        return false;
    route->size = (uint8_t)min_size(zmq_msg_size(&first), sizeof route->bytes);
    memcpy(route->bytes, zmq_msg_data(&first), route->size);
    *descriptor = zmq_msg_get(&first, ZMQ_SRCFD);
    zmq_msg_close(&first);
    return message_receive(message, socket);
}

bool listener_receive(struct listener *listener, int timeout_ms, struct route *route,
                      struct message *message) {
    await_events(listener, listener->is_drained ? timeout_ms : 0);
    int descriptor = -1;
    pthread_mutex_lock(&listener->lock);
    listener->is_drained = !receive_routed(listener->socket, route, &descriptor, message);
    pthread_mutex_unlock(&listener->lock);
    if (!listener->is_drained && !connections_have(listener->connections, route)) {
        connections_update(listener->connections, listener->port);
        connections_admit(listener->connections, descriptor, route);
    }
    return !listener->is_drained;
}

bool listener_is_connected(const struct listener *listener, const struct route *route) {
    return connections_have(listener->connections, route);
}

void listener_wake(struct listener *listener) {
    doorbell_ring(listener->doorbell);
}

static bool send_routed(void *socket, const struct route *route, struct message *message) {
    zmq_msg_t first;
    if (message->flaw || zmq_msg_init_size(&first, route->size) != 0)
        return false;
    memcpy(zmq_msg_data(&first), route->bytes, route->size);
    struct error err;
    bool ok = socket_send(socket, &first, true) && message_send(message, socket, &err);
    zmq_msg_close(&first);
    return ok;
}

void listener_send(struct listener *listener, const struct route *route, struct message *message) {
    pthread_mutex_lock(&listener->lock);
    if (!send_routed(listener->socket, route, message))
        message_clear(message);
    /* Sending may have used up the signal that the receiving thread is waiting for. */
    bool has_input = socket_has_input(listener->socket);
    pthread_mutex_unlock(&listener->lock);
    if (has_input)
        listener_wake(listener);
}

const char *listener_sender(const struct message *message) {
    const char *address = zmq_msg_gets(&message->frames[0], "Peer-Address");
    return address ? address : "an unknown address";
}
