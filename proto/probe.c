#include "proto/probe.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/clock.h"

/* A ZMTP greeting starts with 0xff, eight bytes of padding, 0x7f, the version and the mechanism. */
enum { SIGNATURE_START = 0xff, MECHANISM_OFFSET = 12, MECHANISM_BYTES = 20, TICK_MS = 20 };

/* Enough to draw a ZeroMQ peer's whole greeting. A web server would wait for the end of a line, so
 * the padding has some. */
static const char opening[] = "\xff    \r\n\r\n\x7f\x03";

struct greeting {
    char bytes[MECHANISM_OFFSET + MECHANISM_BYTES + 1];
    size_t size;
    bool is_closed;
};

static bool await(int socket, short events, double deadline, const atomic_bool *is_cancelled) {
    do {
        if (poll(&(struct pollfd){socket, events, 0}, 1, TICK_MS) > 0)
            return true;
    } while (!*is_cancelled && clock_seconds() < deadline);
    return false;
}

/* Dialling a vacant port of this machine can draw that very port to dial from, and connect. Close
 * such a socket without a trace, or the worker that is awaited could not bind. */
static bool drop_if_looped(int socket) {
    struct address near = {.size = sizeof near.socket}, far = near;
    if (getsockname(socket, (struct sockaddr *)&near.socket, &near.size) != 0 ||
        getpeername(socket, (struct sockaddr *)&far.socket, &far.size) != 0 ||
        memcmp(&near.socket, &far.socket, near.size) != 0)
        return false;
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    return true;
}

/* Returns 0 or an errno. */
static int connect_within(int socket, const struct address *address,
                          const struct probe_limits *limits) {
    fcntl(socket, F_SETFL, O_NONBLOCK);
    if (connect(socket, (const struct sockaddr *)&address->socket, address->size) != 0 &&
        errno != EINPROGRESS)
        return errno;
    if (!await(socket, POLLOUT, clock_seconds() + limits->connect_s, limits->is_cancelled))
        return ETIMEDOUT;
    int status = 0;
    getsockopt(socket, SOL_SOCKET, SO_ERROR, &status, &(socklen_t){sizeof status});
    return drop_if_looped(socket) ? ECONNREFUSED : status;
}

static bool is_zeromq(const struct greeting *greeting) {
    return (unsigned char)greeting->bytes[0] == SIGNATURE_START;
}

static struct greeting read_greeting(int socket, const struct probe_limits *limits) {
    struct greeting greeting = {0};
    double deadline = clock_seconds() + limits->greeting_s;
    send(socket, opening, sizeof opening - 1, MSG_NOSIGNAL);
    while (greeting.size < sizeof greeting.bytes - 1 &&
           (greeting.size == 0 || is_zeromq(&greeting)) && !greeting.is_closed &&
           await(socket, POLLIN, deadline, limits->is_cancelled)) {
        ssize_t count = recv(socket, greeting.bytes + greeting.size,
                             sizeof greeting.bytes - 1 - greeting.size, 0);
        if (count > 0)
            greeting.size += (size_t)count;
        else
            greeting.is_closed = true;
    }
    return greeting;
}

static enum probe_outcome recognise(const struct greeting *greeting, double waited_s,
                                    struct error *err) {
    const char *mechanism = is_zeromq(greeting) ? greeting->bytes + MECHANISM_OFFSET : "";
    if (strcmp(mechanism, "NULL") == 0)
        return PROBE_PLAIN;
    if (strcmp(mechanism, "CURVE") == 0)
        return PROBE_KEYED;

    if (strncmp(greeting->bytes, "HTTP/", 5) == 0 || greeting->bytes[0] == '<')
        error_set(err, "this is a web server, not a Shoal worker; check the port");
    else if (greeting->size > 0)
        error_set(err, "this is some other service, not a Shoal worker; check the port");
    else if (greeting->is_closed)
        error_set(err, "it hangs up without a greeting, as llama.cpp's rpc-server does, so it is "
                       "not a Shoal worker; run Shoal's own rpc-server there");
    else
        error_set(err,
                  "it accepts a connection but was silent for %g s: the worker is frozen, or this "
                  "is not a Shoal worker (llama.cpp's rpc-server does this when it is in use)",
                  waited_s);
    return greeting->size > 0 || greeting->is_closed ? PROBE_FOREIGN : PROBE_SILENT;
}

static void explain_absence(int status, struct error *err) {
    if (status == ECONNREFUSED)
        error_set(err, "connection refused");
    else if (status == ETIMEDOUT)
        error_set(err, "no answer: the machine is off, or a firewall is in the way");
    else
        error_set(err, "%s", strerror(status));
}

enum probe_outcome probe(const struct address *address, const struct probe_limits *limits,
                         struct error *err) {
    int connection = socket(address->socket.ss_family, SOCK_STREAM, 0);
    int status = connection < 0 ? errno : connect_within(connection, address, limits);
    enum probe_outcome outcome = PROBE_ABSENT;
    if (status == 0) {
        struct greeting greeting = read_greeting(connection, limits);
        outcome = recognise(&greeting, limits->greeting_s, err);
    } else {
        explain_absence(status, err);
    }
    if (connection >= 0)
        close(connection);
    return outcome;
}
