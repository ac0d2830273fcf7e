/* How two nodes find out that a connection is their link.
 *
 * The master draws a key for each pair, and names one end the leader. Both ends may dial, so that a
 * link comes about wherever either can reach the other. On a connection the dialer says hello, with
 * an id that follows from the key and the random header of its stream. An end that knows the id
 * says the same. The follower then proves the key, by sending the leader's header back encrypted.
 * The leader does likewise on the first connection that gets so far, and on no other, which makes
 * that one the link. A stranger learns an id that is never used again, and two random headers. */
#pragma once

#include "proto/endpoint.h"
#include "proto/peer_stream.h"

/* What the master tells one end about one link. */
struct peer_invitation {
    uint32_t peer;
    unsigned char key[PEER_KEY_BYTES];
    bool leads;
    bool is_read_ahead;     /* its messages are read as they come, and not when they are needed */
    struct address address; /* of size 0 if this end is not to dial */
};

struct peer_handshake {
    struct peer_stream stream;
    const struct peer_invitation *invitation; /* NULL until a dialer has said hello */
    bool is_dialled, has_heard_hello, is_done;
    unsigned char own_header[PEER_HEADER_BYTES], other_header[PEER_HEADER_BYTES];
};

/* Clear the stream even if this fails. The invitation is borrowed. */
MUST_CHECK bool peer_handshake_dial(struct peer_handshake *handshake,
                                    const struct peer_invitation *invitation, struct error *err);
void peer_handshake_accept(struct peer_handshake *handshake, int socket);

/* Never waits. `open` are the invitations that have no link yet. */
MUST_CHECK bool peer_handshake_advance(struct peer_handshake *handshake,
                                       const struct peer_invitation *const *open, size_t n_open,
                                       struct error *err);
