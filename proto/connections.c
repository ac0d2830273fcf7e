/* libzmq accepts any number of connections, and buffers a frame for each before it has seen a key.
 * The size of that frame is capped in socket.c, and the number of those connections here.
 *
 * A monitor reports the descriptor of each connection that opens or closes. A connection is a
 * stranger's until a message comes by it, which with a key takes a finished handshake. Beyond
 * MAX_STRANGERS one is shut down, and libzmq then frees it as if its peer had left. It is the
 * oldest of the host that has the most, so a flood pushes out its own connections and not a
 * master's.
 *
 * Reports and messages come in separate queues, so the last message of a closed connection can be
 * taken for one of the next with that descriptor. That one's own first message puts it right. */
#include "proto/connections.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/buffer.h"
#include "proto/message.h"
#include "proto/socket.h"

#define MONITOR_URL "inproc://connections"

struct connection {
    int descriptor;
    struct in6_addr host; /* an IPv4 address fills the start */
    struct route route;   /* empty for a stranger's */
};

struct connections {
    void *monitor;
    struct buffer open; /* of struct connection, oldest first */
};

struct connections *connections_new(void *context, void *socket, struct error *err) {
    struct connections *connections = calloc(1, sizeof *connections);
    if (!connections) {
        error_set(err, "out of memory");
        return NULL;
    }
    connections->monitor = socket_new(context, ZMQ_PAIR, err);
    const int events = ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED;
    if (connections->monitor && zmq_socket_monitor(socket, MONITOR_URL, events) == 0 &&
        zmq_connect(connections->monitor, MONITOR_URL) == 0)
        return connections;
    error_set(err, "cannot watch connections: %s", zmq_strerror(errno));
    connections_free(connections);
    return NULL;
}

void connections_free(struct connections *connections) {
    if (!connections)
        return;
    socket_free(connections->monitor);
    buffer_free(&connections->open);
    free(connections);
}

int connections_descriptor(const struct connections *connections) {
    return socket_descriptor(connections->monitor);
}

static struct connection *list(const struct connections *connections, size_t *count) {
    *count = BUFFER_COUNT(&connections->open, struct connection);
    return BUFFER_ITEMS(&connections->open, struct connection);
}

static struct connection *find(const struct connections *connections, int descriptor) {
    size_t count;
    struct connection *open = list(connections, &count);
    for (size_t i = 0; i < count; i++)
        if (open[i].descriptor == descriptor)
            return &open[i];
    return NULL;
}

static void forget(struct connections *connections, struct connection *connection) {
    const char *end = connections->open.data + connections->open.size;
    memmove(connection, connection + 1, (size_t)(end - (char *)(connection + 1)));
    buffer_truncate(&connections->open, connections->open.size - sizeof *connection);
}

union socket_name {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

static struct in6_addr host_at(int descriptor) {
    union socket_name peer = {.ipv6 = {0}};
    getpeername(descriptor, &peer.any, &(socklen_t){sizeof peer});
    if (peer.any.sa_family == AF_INET)
        memcpy(&peer.ipv6.sin6_addr, &peer.ipv4.sin_addr, sizeof peer.ipv4.sin_addr);
    return peer.ipv6.sin6_addr;
}

/* libzmq may have closed it just now, and the descriptor may be something else's by then. */
static void shut_down(int descriptor, uint16_t port) {
    union socket_name own = {.ipv6 = {0}};
    getsockname(descriptor, &own.any, &(socklen_t){sizeof own});
    if ((own.any.sa_family == AF_INET && ntohs(own.ipv4.sin_port) == port) ||
        (own.any.sa_family == AF_INET6 && ntohs(own.ipv6.sin6_port) == port))
        shutdown(descriptor, SHUT_RDWR);
}

/* Counts the strangers' connections from `host`, or from all if that is NULL. */
static size_t count_strangers(const struct connections *connections, const struct in6_addr *host) {
    size_t count, n_strangers = 0;
    const struct connection *open = list(connections, &count);
    for (size_t i = 0; i < count; i++)
        n_strangers +=
            open[i].route.size == 0 && (!host || memcmp(&open[i].host, host, sizeof *host) == 0);
    return n_strangers;
}

static struct connection *choose_victim(const struct connections *connections) {
    size_t count, most = 0;
    struct connection *open = list(connections, &count), *victim = NULL;
    for (size_t i = 0; i < count && most < count - i; i++) {
        const size_t n_strangers =
            open[i].route.size == 0 ? count_strangers(connections, &open[i].host) : 0;
        if (n_strangers > most) {
            most = n_strangers;
            victim = &open[i];
        }
    }
    return victim;
}

static void add(struct connections *connections, int descriptor, uint16_t port) {
    BUFFER_PUSH(&connections->open, struct connection, .descriptor = descriptor,
                .host = host_at(descriptor));
    if (connections->open.failed)
        shut_down(descriptor, port);
    connections->open.failed = false;
}

/* Only once the reports are read, since a descriptor of an unread one may be a master's by now. */
static void limit_strangers(struct connections *connections, uint16_t port) {
    while (count_strangers(connections, NULL) > MAX_STRANGERS) {
        struct connection *victim = choose_victim(connections);
        shut_down(victim->descriptor, port);
        forget(connections, victim);
    }
}

void connections_update(struct connections *connections, uint16_t port) {
    struct message report = {0};
    while (message_receive(&report, connections->monitor)) {
        const char *fields = message_frame(&report, 0).data;
        uint16_t event;
        int32_t descriptor;
        memcpy(&event, fields, sizeof event);
        memcpy(&descriptor, fields + sizeof event, sizeof descriptor);
        struct connection *closed = find(connections, descriptor);
        if (closed)
            forget(connections, closed);
        if (event == ZMQ_EVENT_ACCEPTED)
            add(connections, descriptor, port);
    }
    limit_strangers(connections, port);
}

void connections_admit(struct connections *connections, int descriptor, const struct route *route) {
    struct connection *connection = find(connections, descriptor);
    if (connection)
        connection->route = *route;
}

bool connections_have(const struct connections *connections, const struct route *route) {
    size_t count;
    const struct connection *open = list(connections, &count);
    for (size_t i = 0; i < count; i++)
        if (open[i].route.size == route->size &&
            memcmp(open[i].route.bytes, route->bytes, route->size) == 0)
            return true;
    return false;
}
