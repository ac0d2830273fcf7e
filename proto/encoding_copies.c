#include "proto/encoding_copies.h"

#include <assert.h>

static_assert(sizeof(struct listed_strip) == 40, "see docs/internals/protocol.md");

enum { FRAME_HASHES = 1, FRAME_GIVEN = 1, FRAME_TAKEN, FRAME_HELD = 1 };

static void add_request(struct message *message, Wire__Request__KindCase kind) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Request request = encode_envelope((struct ticket){0}, kind);
    request.take_stock = &empty; /* or another of the kinds, which share its place */
    message_add_header(message, &request.base);
}

static void add_buffer(struct message *message, const struct buffer *buffer) {
    message_add(message, buffer->data, buffer->size);
    if (buffer->failed)
        message->flaw = "out of memory";
}

void encode_take_stock(struct message *message, const struct buffer *hashes) {
    add_request(message, WIRE__REQUEST__KIND_TAKE_STOCK);
    add_buffer(message, hashes);
}

void encode_copy_strips(struct message *message, const struct buffer *given,
                        const struct buffer *taken) {
    add_request(message, WIRE__REQUEST__KIND_COPY_STRIPS);
    add_buffer(message, given);
    add_buffer(message, taken);
}

void encode_query_copy(struct message *message) {
    add_request(message, WIRE__REQUEST__KIND_QUERY_COPY);
}

void encode_stock(struct message *message, uint64_t room_bytes, const struct buffer *is_held) {
    Wire__Stock wire = WIRE__STOCK__INIT;
    wire.room_bytes = room_bytes;
    Wire__Reply reply = encode_reply_envelope(0, WIRE__REPLY__KIND_STOCK);
    reply.stock = &wire;
    message_add_header(message, &reply.base);
    add_buffer(message, is_held);
}

void encode_copied(struct message *message, uint64_t taken_bytes, bool is_taking) {
    Wire__Copied wire = WIRE__COPIED__INIT;
    wire.taken_bytes = taken_bytes;
    wire.is_taking = is_taking;
    Wire__Reply reply = encode_reply_envelope(0, WIRE__REPLY__KIND_COPIED);
    reply.copied = &wire;
    message_add_header(message, &reply.base);
}

const struct hash *decode_stock_hashes(struct message *message, size_t *count, struct error *err) {
    return message_array(message, FRAME_HASHES, sizeof(struct hash), count, err);
}

const struct listed_strip *decode_listed_strips(struct message *message, bool are_taken,
                                                size_t *count, struct error *err) {
    return message_array(message, are_taken ? FRAME_TAKEN : FRAME_GIVEN,
                         sizeof(struct listed_strip), count, err);
}

struct frame decode_stock(struct message *message) {
    return message_frame(message, FRAME_HELD);
}
