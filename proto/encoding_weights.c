/* The part of encoding.h that carries weights. */
#include <assert.h>

#include "proto/encoding.h"

static_assert(sizeof(struct strip) == 36, "see docs/internals/protocol.md");

enum { FRAME_WEIGHT_ROWS = 1, FRAME_STRIPS = 1 };

static Wire__AddWeight encode_weight_shape(uint32_t handle, const struct weight_shape *shape) {
    Wire__AddWeight wire = WIRE__ADD_WEIGHT__INIT;
    wire.handle = handle;
    wire.kind = shape->kind;
    wire.format = shape->format;
    wire.n_rows = shape->n_rows;
    wire.n_cols = shape->n_cols;
    return wire;
}

void encode_add_weight(struct message *message, struct ticket ticket, uint32_t handle,
                       const struct weight_shape *shape) {
    Wire__AddWeight wire = encode_weight_shape(handle, shape);
    Wire__Request request = encode_envelope(ticket, WIRE__REQUEST__KIND_ADD_WEIGHT);
    request.add_weight = &wire;
    message_add_header(message, &request.base);
}

struct weight_shape decode_weight_shape(const Wire__AddWeight *wire) {
    return (struct weight_shape){
        .kind = wire->kind, .format = wire->format, .n_rows = wire->n_rows, .n_cols = wire->n_cols};
}

void encode_write_weight(struct message *message, struct ticket ticket, uint32_t handle,
                         uint32_t first_row, const void *rows, size_t bytes) {
    Wire__WriteWeight wire = WIRE__WRITE_WEIGHT__INIT;
    wire.handle = handle;
    wire.first_row = first_row;
    Wire__Request request = encode_envelope(ticket, WIRE__REQUEST__KIND_WRITE_WEIGHT);
    request.write_weight = &wire;
    message_add_header(message, &request.base);
    message_add(message, rows, bytes);
}

struct frame decode_weight_rows(struct message *message) {
    return message_frame(message, FRAME_WEIGHT_ROWS);
}

void encode_offer_weight(struct message *message, struct ticket ticket, uint32_t handle,
                         const struct weight_shape *shape, const struct weight_content *content) {
    Wire__AddWeight weight = encode_weight_shape(handle, shape);
    Wire__OfferWeight wire = WIRE__OFFER_WEIGHT__INIT;
    wire.weight = &weight;
    wire.by_columns = content->by_columns;
    wire.tensor = (char *)content->origin.tensor;
    wire.first_row = content->origin.first_row;
    wire.first_col = content->origin.first_col;
    Wire__Request request = encode_envelope(ticket, WIRE__REQUEST__KIND_OFFER_WEIGHT);
    request.offer_weight = &wire;
    message_add_header(message, &request.base);
    message_add(message, content->strips, content->n_strips * sizeof *content->strips);
}

bool decode_content(struct message *message, const Wire__OfferWeight *wire,
                    struct weight_content *content, struct error *err) {
    *content = (struct weight_content){.by_columns = wire->by_columns,
                                       .origin = {.tensor = wire->tensor,
                                                  .first_row = wire->first_row,
                                                  .first_col = wire->first_col}};
    content->strips =
        message_array(message, FRAME_STRIPS, sizeof *content->strips, &content->n_strips, err);
    return content->strips;
}

void encode_wanted(struct message *message, uint64_t number, const struct buffer *indices) {
    Wire__Wanted wire = WIRE__WANTED__INIT;
    wire.strips = BUFFER_ITEMS(indices, uint32_t);
    wire.n_strips = BUFFER_COUNT(indices, uint32_t);
    Wire__Reply reply = encode_reply_envelope(number, WIRE__REPLY__KIND_WANTED);
    reply.wanted = &wire;
    message_add_header(message, &reply.base);
}

void encode_write_strip(struct message *message, struct ticket ticket, uint32_t handle,
                        uint32_t index, const void *rows, size_t bytes) {
    Wire__WriteStrip wire = WIRE__WRITE_STRIP__INIT;
    wire.handle = handle;
    wire.index = index;
    Wire__Request request = encode_envelope(ticket, WIRE__REQUEST__KIND_WRITE_STRIP);
    request.write_strip = &wire;
    message_add_header(message, &request.base);
    message_add(message, rows, bytes);
}
