/* One TCP connection between two nodes, as a libsodium secretstream in each direction. No call
 * waits. A failure's message says what happened to the connection, which is then of no more use. */
#pragma once

#include <sodium.h>

#include "engine/base/buffer.h"

enum {
    PEER_KEY_BYTES = crypto_secretstream_xchacha20poly1305_KEYBYTES,
    PEER_HEADER_BYTES = crypto_secretstream_xchacha20poly1305_HEADERBYTES,
    PEER_MAX_BYTES = 1 << 30, /* that may wait at either end of a link */
};

/* Bytes that are taken from the front. */
struct byte_queue {
    struct buffer bytes;
    size_t n_taken;
};

struct peer_stream {
    int socket; /* -1 if there is none */
    crypto_secretstream_xchacha20poly1305_state sending, receiving;
    struct byte_queue unsent, unread;
    struct buffer message; /* as far as it has come */
};

/* Takes the socket, and makes it one that never waits. */
void peer_stream_init(struct peer_stream *stream, int socket);
void peer_stream_clear(struct peer_stream *stream); /* closes it */

/* Queues a message, and sends as much as the socket takes. One of no bytes is a heartbeat, which
 * the other end does not hand out. */
MUST_CHECK bool peer_stream_send(struct peer_stream *stream, const void *bytes, size_t size,
                                 struct error *err);
MUST_CHECK bool peer_stream_flush(struct peer_stream *stream, struct error *err);
static inline bool peer_stream_has_unsent(const struct peer_stream *stream) {
    return stream->unsent.n_taken < stream->unsent.bytes.size;
}

/* Reads a bounded piece of what the socket has, and sets how much that was. */
MUST_CHECK bool peer_stream_read(struct peer_stream *stream, size_t *n_read, struct error *err);
/* Moves the next whole message among the bytes read into the empty `message`, if there is one. */
MUST_CHECK bool peer_stream_take(struct peer_stream *stream, struct buffer *message,
                                 struct error *err);

/* Plain bytes, for the start of a handshake. The second is false until that many have been read. */
void peer_stream_queue_plain(struct peer_stream *stream, const void *bytes, size_t size);
bool peer_stream_take_plain(struct peer_stream *stream, void *bytes, size_t size);
