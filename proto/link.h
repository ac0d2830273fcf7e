/* One connection from a master to a worker. It never reconnects by itself. One thread at a time. */
#pragma once

#include "proto/endpoint.h"
#include "proto/keys.h"
#include "proto/message.h"

enum link_state {
    LINK_CONNECTING,
    LINK_READY,
    LINK_KEY_REFUSED,      /* the worker knows another master's key */
    LINK_HANDSHAKE_FAILED, /* with keys: the worker's is not the one that we know */
    LINK_CLOSED,
};

struct link;

/* Does not wait: messages can be sent at once. `keys` is optional, and is copied. */
struct link *link_new(void *context, const struct address *address, const struct keys *keys,
                      struct error *err);
void link_free(struct link *link);

/* Puts a new connection in the place of the old one. What was under way, either way, may be
 * lost. Fails once several in a row have brought no message. */
MUST_CHECK bool link_reopen(struct link *link, struct error *err);

/* As message_send and message_receive. */
MUST_CHECK bool link_send(struct link *link, struct message *message, struct error *err);
bool link_receive(struct link *link, struct message *message);

enum link_state link_state(struct link *link);
bool link_is_open(struct link *link); /* connecting or ready */

/* Returns when there may be a message or a new state, or `other` is readable (-1: none). */
void link_wait(struct link *link, int other, double timeout_s);

/* As socket_descriptor and socket_has_input. */
int link_descriptor(const struct link *link);
bool link_has_input(struct link *link);

uint64_t link_wire_bytes(const struct link *link); /* sent and received, with ZeroMQ's framing */
