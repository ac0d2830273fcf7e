/* The few seconds in which a node makes its links: a port, and the handshakes on the connections
 * that it dials and accepts. No call waits. */
#pragma once

#include "proto/peer_handshake.h"

/* One link that is to be made. */
struct peer_attempt {
    struct peer_invitation invitation; /* first, so that a handshake's invitation leads here */
    bool is_over;
    struct error cause; /* how its dialling has fared; empty if it does not dial */
};

/* `{.port = -1}` is one that has not begun. */
struct peer_meeting {
    int port; /* the listening socket */
    struct peer_attempt *attempts;
    size_t n_attempts, n_open;
    struct buffer handshakes; /* of struct peer_handshake, the oldest first */
};

void peer_meeting_clear(struct peer_meeting *meeting); /* leaves it usable */

/* Port 0 picks a free one. */
MUST_CHECK bool peer_meeting_listen(struct peer_meeting *meeting, const struct address *address,
                                    uint16_t *port, struct error *err);
/* Once. It copies the invitations, and dials. */
MUST_CHECK bool peer_meeting_begin(struct peer_meeting *meeting,
                                   const struct peer_invitation *invitations, size_t count,
                                   struct error *err);

/* Returns an attempt that has succeeded, whose stream is then the caller's; or NULL for now. */
const struct peer_attempt *peer_meeting_advance(struct peer_meeting *meeting,
                                                struct peer_stream *stream);
/* Appends some `struct pollfd`, of which one turns ready when it is worth advancing. */
void peer_meeting_watch(const struct peer_meeting *meeting, struct buffer *descriptors);
