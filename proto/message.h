/* A message: a protobuf header in the first frame, and arrays in frames of their own.
 *
 * `{0}` is an empty one. It must not be moved while it has frames. Adding never reports failure:
 * a message that could not be built is refused by message_send. */
#pragma once

#include <zmq.h>

#include "proto/protocol.h"

struct message {
    zmq_msg_t frames[MAX_FRAMES];
    size_t n_frames;
    const char *flaw;         /* why it is incomplete, or NULL */
    ProtobufCMessage *header; /* once unpacked */
};

void message_clear(struct message *message); /* leaves it empty and usable */

/* Both copy. ZeroMQ reads a frame on its own thread, for as long as the peer takes to accept it. */
void message_add_header(struct message *message, const ProtobufCMessage *header);
void message_add(struct message *message, const void *bytes, size_t size);

/* As narrow floats, if `is_narrow`. */
void message_add_floats(struct message *message, const float *values, size_t count, bool is_narrow);

/* Makes the empty `copy` another message with the same frames. Large ones are shared. */
void message_share(struct message *copy, struct message *message);

size_t message_bytes(const struct message *message);

/* Neither waits. Sending empties the message, even if it fails. Receiving replaces what it held,
 * and returns false if nothing has arrived. */
MUST_CHECK bool message_send(struct message *message, void *socket, struct error *err);
bool message_receive(struct message *message, void *socket);

/* The header of a received message, valid until it is cleared; or NULL. */
const Wire__Request *message_request(struct message *message, struct error *err);
const Wire__Reply *message_reply(struct message *message, struct error *err);

/* Frame `index` where it lies, at any alignment. A frame that is missing has no bytes. */
struct frame {
    const void *data;
    size_t size;
};
struct frame message_frame(struct message *message, size_t index);

/* Frame `index` as items that are made of 32-bit words, valid until the message is cleared; or
 * NULL. The frame is copied only if it arrived misaligned. */
const void *message_array(struct message *message, size_t index, size_t item_bytes, size_t *n_items,
                          struct error *err);
/* Likewise for floats. Narrow ones are widened, which replaces the frame, so ask only once. */
const float *message_floats(struct message *message, size_t index, bool is_narrow, size_t *count,
                            struct error *err);
