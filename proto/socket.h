/* ZeroMQ sockets with our options, and calls on them that neither wait nor mind signals. */
#pragma once

#include <zmq.h>

#include "engine/base/error.h"

#define CONNECTION_CLOSED "the connection closed: the worker was stopped or restarted, or cut off"

void *socket_context_new(struct error *err);
void socket_context_free(void *context); /* accepts NULL; its sockets must be closed first */

void *socket_new(void *context, int type, struct error *err);
void socket_free(void *socket); /* accepts NULL; drops what is unsent */

MUST_CHECK bool socket_set(void *socket, int option, const void *value, size_t size,
                           struct error *err);
MUST_CHECK bool socket_set_int(void *socket, int option, int value, struct error *err);

/* Sets errno on failure. */
bool socket_send(void *socket, zmq_msg_t *frame, bool has_more);
/* Initialises `frame` if one has arrived. */
bool socket_receive(void *socket, zmq_msg_t *frame);

/* The descriptor turns readable once for each change, and any call on the socket may use that up.
 * So wait on it only straight after socket_has_input, or socket_receive, has said no. */
int socket_descriptor(void *socket);
bool socket_has_input(void *socket);
