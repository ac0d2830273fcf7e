#include "proto/link.h"

#include <errno.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/numbers.h"
#include "proto/socket.h"

enum { SHORT_FRAME_LIMIT = 255, SHORT_FRAMING = 2, LONG_FRAMING = 9, CURVE_FRAMING = 33 };

enum { MAX_FRUITLESS_CONNECTIONS = 8 };

struct link {
    void *context, *socket, *monitor;
    int descriptor;
    struct address address;
    struct keys keys;
    bool is_keyed;
    enum link_state state;
    unsigned n_fruitless; /* connections since the last message came */
    uint64_t wire_bytes;
};

static bool use_keys(void *socket, const struct keys *keys, struct error *err) {
    return socket_set(socket, ZMQ_CURVE_SERVERKEY, keys->peer, KEY_BYTES, err) &&
           socket_set(socket, ZMQ_CURVE_PUBLICKEY, keys->public, KEY_BYTES, err) &&
           socket_set(socket, ZMQ_CURVE_SECRETKEY, keys->secret, KEY_BYTES, err);
}

static bool open_sockets(struct link *link, struct error *err) {
    static atomic_uint n_monitors;
    link->state = LINK_CONNECTING;
    link->socket = socket_new(link->context, ZMQ_DEALER, err);
    link->monitor = link->socket ? socket_new(link->context, ZMQ_PAIR, err) : NULL;
    if (!link->monitor ||
        !socket_set_int(link->socket, ZMQ_IPV6, address_is_ipv6(&link->address), err) ||
        (link->is_keyed && !use_keys(link->socket, &link->keys, err)))
        return false;
    link->descriptor = socket_descriptor(link->socket);

    char monitor_url[64];
    snprintf(monitor_url, sizeof monitor_url, "inproc://monitor-%u", n_monitors++);
    int events = ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH |
                 ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_CLOSED;
    return (zmq_socket_monitor(link->socket, monitor_url, events) == 0 &&
            zmq_connect(link->monitor, monitor_url) == 0 &&
            zmq_connect(link->socket, address_url(&link->address).text) == 0) ||
           fail(err, "cannot connect: %s", zmq_strerror(errno));
}

static void close_sockets(struct link *link) {
    /* ZeroMQ's own thread would block on an event that no monitor is there to take. */
    if (link->socket)
        zmq_socket_monitor(link->socket, NULL, 0);
    socket_free(link->socket);
    socket_free(link->monitor);
    link->socket = link->monitor = NULL;
}

struct link *link_new(void *context, const struct address *address, const struct keys *keys,
                      struct error *err) {
    struct link *link = malloc(sizeof *link);
    if (link)
        *link = (struct link){.context = context, .address = *address, .is_keyed = keys};
    if (link && keys)
        link->keys = *keys;
    if (link ? open_sockets(link, err) : fail_no_memory(err))
        return link;
    link_free(link);
    return NULL;
}

void link_free(struct link *link) {
    if (!link)
        return;
    close_sockets(link);
    keys_wipe(&link->keys);
    free(link);
}

bool link_reopen(struct link *link, struct error *err) {
    if (link->n_fruitless++ >= MAX_FRUITLESS_CONNECTIONS)
        return fail(err, CONNECTION_CLOSED);
    close_sockets(link);
    if (open_sockets(link, err))
        return true;
    link->state = LINK_CLOSED;
    return false;
}

static size_t part_wire_bytes(const struct link *link, size_t size) {
    size += link->is_keyed ? CURVE_FRAMING : 0;
    return size + (size > SHORT_FRAME_LIMIT ? LONG_FRAMING : SHORT_FRAMING);
}

static void count_bytes(struct link *link, struct message *message) {
    for (size_t i = 0; i < message->n_frames; i++) {
        const size_t size = message_frame(message, i).size;
        link->wire_bytes += size / PART_BYTES * part_wire_bytes(link, PART_BYTES) +
                            part_wire_bytes(link, size % PART_BYTES);
    }
}

bool link_send(struct link *link, struct message *message, struct error *err) {
    count_bytes(link, message);
    return message_send(message, link->socket, err);
}

bool link_receive(struct link *link, struct message *message) {
    bool has_arrived = message_receive(message, link->socket);
    count_bytes(link, message);
    link->n_fruitless = has_arrived ? 0 : link->n_fruitless;
    return has_arrived;
}

static enum link_state state_after(enum link_state state, uint16_t event) {
    if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED)
        return LINK_READY;
    if (event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH)
        return LINK_KEY_REFUSED;
    if (state == LINK_CONNECTING)
        return event == ZMQ_EVENT_DISCONNECTED ? LINK_HANDSHAKE_FAILED : LINK_CLOSED;
    return state == LINK_READY ? LINK_CLOSED : state;
}

enum link_state link_state(struct link *link) {
    struct message report = {0};
    while (message_receive(&report, link->monitor)) {
        uint16_t event;
        memcpy(&event, message_frame(&report, 0).data, sizeof event);
        link->state = state_after(link->state, event);
    }
    return link->state;
}

bool link_is_open(struct link *link) {
    enum link_state state = link_state(link);
    return state == LINK_CONNECTING || state == LINK_READY;
}

void link_wait(struct link *link, int other, double timeout_s) {
    zmq_pollitem_t items[] = {
        {.socket = link->socket, .events = ZMQ_POLLIN},
        {.socket = link->monitor, .events = ZMQ_POLLIN},
        {.fd = other, .events = ZMQ_POLLIN},
    };
    zmq_poll(items, (int)COUNT_OF(items) - (other < 0), lround(ceil(fmax(timeout_s, 0) * 1000)));
}

int link_descriptor(const struct link *link) {
    return link->descriptor;
}

bool link_has_input(struct link *link) {
    return socket_has_input(link->socket);
}

uint64_t link_wire_bytes(const struct link *link) {
    return link->wire_bytes;
}
