/* The connections of a listening socket, which ZeroMQ keeps to itself. One thread at a time. */
#pragma once

#include <stdint.h>

#include "engine/base/error.h"

/* ZeroMQ's name for the connection that a message came by. */
struct route {
    uint8_t size;
    uint8_t bytes[UINT8_MAX];
};

struct connections;

/* Call it before the socket listens. Shut the context down before freeing them. */
struct connections *connections_new(void *context, void *socket, struct error *err);
void connections_free(struct connections *connections);

/* It turns readable when an update is due. */
int connections_descriptor(const struct connections *connections);
/* Takes note of those that have opened or closed at `port`, and closes strangers' if there are too
 * many. */
void connections_update(struct connections *connections, uint16_t port);

/* Notes that a message has come by this route, on the connection with this descriptor. */
void connections_admit(struct connections *connections, int descriptor, const struct route *route);

/* Whether it is that of an admitted connection that is still open. */
bool connections_have(const struct connections *connections, const struct route *route);
