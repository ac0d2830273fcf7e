/* A lease's direct links to the other nodes of its master's plan. On its device's compute thread.
 */
#pragma once

#include "engine/exec/relay.h"
#include "proto/encoding_links.h"

/* Whom a worker dials for a master. One that anybody may use must not be a way to reach others. */
enum dialling { DIALS_NOBODY, DIALS_LOOPBACK, DIALS_ANYBODY };

/* Set the first two, and leave the rest zero. */
struct lease_links {
    struct address address; /* to listen on */
    enum dialling dialling;
    struct relay relay;
    struct mesh *mesh; /* the relay's, or NULL */
};

enum dialling links_dialling(bool is_keyed, const char *master_address);

void links_clear(struct lease_links *links); /* leaves it usable */

MUST_CHECK bool links_open(struct lease_links *links, const Wire__Request *request,
                           struct message *reply, struct error *err);
MUST_CHECK bool links_connect(struct lease_links *links, const Wire__ConnectLinks *wire,
                              struct error *err);
/* False while links are being made. */
bool links_answer_query(struct lease_links *links, uint64_t number, struct message *reply);

/* For a step or a query that waits: appends some `struct pollfd` to wait on. */
void links_watch(struct lease_links *links, struct buffer *descriptors);
