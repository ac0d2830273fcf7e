/* Blocks of state on the wire. */
#include <assert.h>

#include "proto/encoding.h"

static_assert(sizeof(struct block_id) == 8, "see docs/internals/protocol.md");

enum { FRAME_BLOCKS = 1, FRAME_IMPORTED };
enum { FRAME_EXPORTED = 1 };

void encode_transfer(struct message *message, struct ticket ticket,
                     const struct transfer *transfer) {
    Wire__Transfer wire = WIRE__TRANSFER__INIT;
    wire.is_import = transfer->is_import;
    Wire__Request request = encode_envelope(ticket, WIRE__REQUEST__KIND_TRANSFER);
    request.transfer = &wire;
    message_add_header(message, &request.base);
    message_add(message, transfer->blocks, transfer->n_blocks * sizeof *transfer->blocks);
    message_add(message, transfer->bytes, transfer->size);
}

bool decode_transfer(struct message *message, const Wire__Transfer *wire, struct transfer *transfer,
                     struct error *err) {
    const struct frame imported = message_frame(message, FRAME_IMPORTED);
    *transfer = (struct transfer){
        .is_import = wire->is_import, .bytes = imported.data, .size = imported.size};
    transfer->blocks =
        message_array(message, FRAME_BLOCKS, sizeof *transfer->blocks, &transfer->n_blocks, err);
    return transfer->blocks;
}

void encode_transferred(struct message *message, uint64_t number, const struct buffer *exported) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Reply reply = encode_reply_envelope(number, WIRE__REPLY__KIND_TRANSFERRED);
    reply.transferred = &empty;
    message_add_header(message, &reply.base);
    if (exported->size > 0)
        message_add(message, exported->data, exported->size);
}

struct transfer_result decode_transferred(struct message *message) {
    const struct frame exported = message_frame(message, FRAME_EXPORTED);
    return (struct transfer_result){
        .has_come = true, .bytes = exported.data, .size = exported.size};
}
