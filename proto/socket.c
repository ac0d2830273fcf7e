#include "proto/socket.h"

#include <errno.h>
#include <pthread.h>

#include "kernels/numbers.h"
#include "proto/protocol.h"

/* A writer learns of a reader's progress only every half queue, so the queue must be more than
 * twice the credit for nothing to be dropped. */
enum { QUEUE_MESSAGES = 4 * CREDIT_REQUESTS };

static const struct {
    int option, value;
} defaults[] = {
    {ZMQ_LINGER, 0},
    {ZMQ_SNDHWM, QUEUE_MESSAGES},
    {ZMQ_RCVHWM, QUEUE_MESSAGES},
    {ZMQ_RECONNECT_IVL, -1}, /* reconnecting can lose a message without a word */
    {ZMQ_TCP_KEEPALIVE, 1},  /* unlike ZeroMQ's heartbeats, this never drops a busy peer */
    {ZMQ_TCP_KEEPALIVE_IDLE, LEASE_MS / 1000},
    {ZMQ_TCP_KEEPALIVE_INTVL, 5},
    {ZMQ_TCP_MAXRT, LEASE_MS}, /* pings vouch only for their own connection */
};

/* A libzmq with PGM sets that library's globals up with its first context, and takes them down with
 * its last, without a lock. No socket lingers, so nobody holds this for long. */
static pthread_mutex_t context_lock = PTHREAD_MUTEX_INITIALIZER;

void *socket_context_new(struct error *err) {
    pthread_mutex_lock(&context_lock);
    void *context = zmq_ctx_new();
    if (!context)
        error_set(err, "cannot start ZeroMQ: %s", zmq_strerror(errno));
    pthread_mutex_unlock(&context_lock);
    return context;
}

void socket_context_free(void *context) {
    pthread_mutex_lock(&context_lock);
    while (context && zmq_ctx_term(context) != 0 && errno == EINTR) {
    }
    pthread_mutex_unlock(&context_lock);
}

bool socket_set(void *socket, int option, const void *value, size_t size, struct error *err) {
    return zmq_setsockopt(socket, option, value, size) == 0 ||
           fail(err, "libzmq refuses socket option %d: %s", option, zmq_strerror(errno));
}

bool socket_set_int(void *socket, int option, int value, struct error *err) {
    return socket_set(socket, option, &value, sizeof value, err);
}

static bool set_defaults(void *socket, struct error *err) {
    for (size_t i = 0; i < COUNT_OF(defaults); i++)
        if (!socket_set_int(socket, defaults[i].option, defaults[i].value, err))
            return false;
    int64_t max_part_bytes = PART_BYTES + 64; /* CURVE adds a nonce and a tag */
    return socket_set(socket, ZMQ_MAXMSGSIZE, &max_part_bytes, sizeof max_part_bytes, err);
}

void *socket_new(void *context, int type, struct error *err) {
    void *socket = zmq_socket(context, type);
    if (!socket) {
        error_set(err, "cannot open a socket: %s", zmq_strerror(errno));
    } else if (!set_defaults(socket, err)) {
        zmq_close(socket);
        return NULL;
    }
    return socket;
}

void socket_free(void *socket) {
    if (socket)
        zmq_close(socket);
}

bool socket_send(void *socket, zmq_msg_t *frame, bool has_more) {
    while (zmq_msg_send(frame, socket, ZMQ_DONTWAIT | (has_more ? ZMQ_SNDMORE : 0)) < 0)
        if (errno != EINTR)
            return false;
    return true;
}

bool socket_receive(void *socket, zmq_msg_t *frame) {
    zmq_msg_init(frame);
    while (zmq_msg_recv(frame, socket, ZMQ_DONTWAIT) < 0)
        if (errno != EINTR) {
            zmq_msg_close(frame);
            return false;
        }
    return true;
}

static int get_int(void *socket, int option, int otherwise) {
    int value;
    size_t size = sizeof value;
    while (zmq_getsockopt(socket, option, &value, &size) != 0)
        if (errno != EINTR)
            return otherwise;
    return value;
}

int socket_descriptor(void *socket) {
    return get_int(socket, ZMQ_FD, -1);
}

bool socket_has_input(void *socket) {
    return get_int(socket, ZMQ_EVENTS, 0) & ZMQ_POLLIN;
}
