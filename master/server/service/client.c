#include "master/server/service/client.h"

#include <errno.h>
#include <sys/socket.h>

#include "engine/base/platform.h"

/* A client may have sent its next request already, so only an end of file counts. Under TLS, a
 * farewell comes before that, and it takes the event for a closed peer to see past it. */
bool client_is_gone(const struct pollfd *socket) {
    if (!(socket->revents & POLLIN) ||
        socket->revents & (POLLERR | POLLHUP | platform_poll_peer_closed()))
        return socket->revents != 0;
    char byte;
    const ssize_t size = recv(socket->fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT);
    return size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR);
}

struct pollfd client_watch(int socket) {
    return (struct pollfd){.fd = socket, .events = (short)(POLLIN | platform_poll_peer_closed())};
}

bool client_has_left(int socket) {
    struct pollfd watched = client_watch(socket);
    return poll(&watched, 1, 0) > 0 && client_is_gone(&watched);
}
