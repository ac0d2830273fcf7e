/* One node's direct links to the other nodes of a plan.
 *
 * Messages go through `struct peers`. The caller's thread encrypts and sends them itself, and reads
 * them too unless the link is read ahead, so a sum passes no other thread. The mesh's own thread
 * does the handshakes, sends what a socket did not take at once, and exchanges heartbeats. A link
 * that has been silent for too long is down, and stays so until the master invites both ends again.
 *
 * Any thread may call, but only one may watch. */
#pragma once

#include "engine/exec/peers.h"
#include "proto/peer_handshake.h"

struct mesh;

struct mesh *mesh_new(struct error *err);
void mesh_free(struct mesh *mesh);
struct peers *mesh_peers(struct mesh *mesh); /* freeing either frees both */

/* Opens a port for the next mesh_connect, which closes it when it is done. Port 0 picks a free one.
 * A mesh that cannot listen can still dial. */
MUST_CHECK bool mesh_listen(struct mesh *mesh, const struct address *address, uint16_t *port,
                            struct error *err);

/* Starts to make these links, in the place of any to the same peers. It gives them a few seconds,
 * and no more than `silence_s`. */
MUST_CHECK bool mesh_connect(struct mesh *mesh, const struct peer_invitation *invitations,
                             size_t count, double silence_s, struct error *err);
/* While it is, watching for no peer gives a descriptor that turns ready at the end. */
bool mesh_is_connecting(struct mesh *mesh);
/* For how long it may be. */
double mesh_connect_seconds(double silence_s);

struct link_status {
    uint32_t peer;
    bool is_up;
    char cause[160]; /* if it is not; empty if this end only waited to be dialled */
};
/* Appends one for each peer that it was ever invited to. */
void mesh_describe(struct mesh *mesh, struct buffer *statuses);
