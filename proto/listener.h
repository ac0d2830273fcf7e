/* A worker's listening socket. One thread receives; any thread may send, so that a result leaves
 * from the thread that computed it. */
#pragma once

#include "proto/connections.h"
#include "proto/endpoint.h"
#include "proto/keys.h"
#include "proto/message.h"

struct listener_settings {
    struct address address;  /* port 0 picks a free one */
    const struct keys *keys; /* optional; not needed afterwards */
    uint16_t link_port;      /* of the first device, for its direct links; 0: any that is free */
    void (*on_stranger)(const char *address); /* told of each peer whose key is refused */
};

struct listener;

struct listener *listener_new(const struct listener_settings *settings, struct error *err);
void listener_free(struct listener *listener);

uint16_t listener_port(const struct listener *listener);
bool listener_is_keyed(const struct listener *listener);
/* Where the device of that number is to listen for its peers. */
struct address listener_link_address(const struct listener *listener, uint32_t device);

/* Waits up to `timeout_ms` (-1: for ever) for a message. It may give up early, and does when a
 * connection closes. */
bool listener_receive(struct listener *listener, int timeout_ms, struct route *route,
                      struct message *message);
/* Makes that wait, or the next one, give up. */
void listener_wake(struct listener *listener);

/* Empties the message. It is dropped if the peer has gone, or has long stopped reading. */
void listener_send(struct listener *listener, const struct route *route, struct message *message);

/* Whether the connection that a message came by is still open. For the receiving thread. */
bool listener_is_connected(const struct listener *listener, const struct route *route);

/* The IP address that a received message came from, valid until it is cleared. */
const char *listener_sender(const struct message *message);
