#include "proto/encoding_links.h"

#include <stdlib.h>
#include <string.h>

void encode_open_links(struct message *message, struct ticket ticket, bool is_fresh) {
    Wire__OpenLinks wire = WIRE__OPEN_LINKS__INIT;
    wire.is_fresh = is_fresh;
    Wire__Request request = encode_envelope(ticket, WIRE__REQUEST__KIND_OPEN_LINKS);
    request.open_links = &wire;
    message_add_header(message, &request.base);
}

struct encoded_invitation {
    Wire__Invitation wire;
    struct endpoint_text address;
};

static Wire__Invitation *encode_invitation(struct encoded_invitation *encoded,
                                           const struct peer_invitation *invitation) {
    Wire__Invitation *wire = &encoded->wire;
    wire__invitation__init(wire);
    wire->peer = invitation->peer;
    wire->key = (ProtobufCBinaryData){.len = PEER_KEY_BYTES, .data = (uint8_t *)invitation->key};
    wire->leads = invitation->leads;
    wire->is_read_ahead = invitation->is_read_ahead;
    if (invitation->address.size > 0) {
        encoded->address = address_url(&invitation->address);
        wire->address = encoded->address.text;
    }
    return wire;
}

void encode_connect_links(struct message *message, struct ticket ticket,
                          const struct peer_invitation *invitations, size_t count,
                          double silence_s) {
    struct encoded_invitation *encoded = calloc(count + 1, sizeof *encoded);
    Wire__ConnectLinks wire = WIRE__CONNECT_LINKS__INIT;
    wire.silence_s = silence_s;
    wire.invitations = calloc(count + 1, sizeof(Wire__Invitation *));
    if (encoded && wire.invitations) {
        for (size_t i = 0; i < count; i++)
            wire.invitations[wire.n_invitations++] =
                encode_invitation(&encoded[i], &invitations[i]);
        Wire__Request request = encode_envelope(ticket, WIRE__REQUEST__KIND_CONNECT_LINKS);
        request.connect_links = &wire;
        message_add_header(message, &request.base);
    } else {
        message->flaw = "out of memory";
    }
    free(encoded);
    free(wire.invitations);
}

void encode_query_links(struct message *message, struct ticket ticket) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Request request = encode_envelope(ticket, WIRE__REQUEST__KIND_QUERY_LINKS);
    request.query_links = &empty;
    message_add_header(message, &request.base);
}

void encode_recall(struct message *message, struct ticket ticket, uint64_t tag) {
    Wire__Request request = encode_envelope(ticket, WIRE__REQUEST__KIND_RECALL);
    request.recall = tag;
    message_add_header(message, &request.base);
}

static void encode_links(struct message *message, uint64_t number, Wire__Links *wire) {
    Wire__Reply reply = encode_reply_envelope(number, WIRE__REPLY__KIND_LINKS);
    reply.links = wire;
    message_add_header(message, &reply.base);
}

void encode_link_port(struct message *message, uint64_t number, uint16_t port,
                      const char *failure) {
    Wire__Links wire = WIRE__LINKS__INIT;
    wire.has_port = port != 0;
    wire.port = port;
    wire.port_failure = port ? NULL : (char *)failure;
    encode_links(message, number, &wire);
}

void encode_link_statuses(struct message *message, uint64_t number, const struct buffer *statuses) {
    const size_t count = BUFFER_COUNT(statuses, struct link_status);
    Wire__LinkStatus *encoded = calloc(count + 1, sizeof *encoded);
    Wire__Links wire = WIRE__LINKS__INIT;
    wire.statuses = calloc(count + 1, sizeof(Wire__LinkStatus *));
    if (encoded && wire.statuses && !statuses->failed) {
        for (size_t i = 0; i < count; i++) {
            struct link_status *status = &BUFFER_ITEMS(statuses, struct link_status)[i];
            wire__link_status__init(&encoded[i]);
            encoded[i].peer = status->peer;
            encoded[i].is_up = status->is_up;
            encoded[i].cause = status->cause;
            wire.statuses[wire.n_statuses++] = &encoded[i];
        }
        encode_links(message, number, &wire);
    } else {
        message->flaw = "out of memory";
    }
    free(encoded);
    free(wire.statuses);
}

bool decode_invitation(const Wire__Invitation *wire, struct peer_invitation *invitation,
                       struct error *err) {
    if (wire->key.len != PEER_KEY_BYTES)
        return fail(err, "a link's key cannot have %zu bytes", wire->key.len);
    *invitation = (struct peer_invitation){
        .peer = wire->peer, .leads = wire->leads, .is_read_ahead = wire->is_read_ahead};
    memcpy(invitation->key, wire->key.data, PEER_KEY_BYTES);
    if (wire->address && !address_parse(wire->address, &invitation->address, err))
        invitation->address.size = 0;
    return true;
}

void decode_link_statuses(const Wire__Links *wire, struct buffer *statuses) {
    for (size_t i = 0; i < wire->n_statuses; i++) {
        struct link_status status = {.peer = wire->statuses[i]->peer,
                                     .is_up = wire->statuses[i]->is_up};
        decode_text(status.cause, sizeof status.cause, wire->statuses[i]->cause);
        buffer_append(statuses, &status, sizeof status);
    }
}
