#include "proto/peer_handshake.h"

#include <errno.h>
#include <string.h>

enum subkey { SUBKEY_ID, SUBKEY_OF_LEADER, SUBKEY_OF_FOLLOWER };
enum { ID_BYTES = crypto_kdf_BYTES_MIN };

struct hello {
    unsigned char id[ID_BYTES], header[PEER_HEADER_BYTES];
};

static void derive(unsigned char *out, size_t size, enum subkey subkey,
                   const struct peer_invitation *invitation) {
    crypto_kdf_derive_from_key(out, size, subkey, "shoalink", invitation->key);
}

static void say_hello(struct peer_handshake *handshake) {
    const struct peer_invitation *invitation = handshake->invitation;
    unsigned char key[PEER_KEY_BYTES];
    struct hello hello;
    derive(hello.id, sizeof hello.id, SUBKEY_ID, invitation);
    derive(key, sizeof key, invitation->leads ? SUBKEY_OF_LEADER : SUBKEY_OF_FOLLOWER, invitation);
    crypto_secretstream_xchacha20poly1305_init_push(&handshake->stream.sending, hello.header, key);
    sodium_memzero(key, sizeof key);
    memcpy(handshake->own_header, hello.header, sizeof hello.header);
    peer_stream_queue_plain(&handshake->stream, &hello, sizeof hello);
}

bool peer_handshake_dial(struct peer_handshake *handshake, const struct peer_invitation *invitation,
                         struct error *err) {
    const struct address *address = &invitation->address;
    *handshake = (struct peer_handshake){
        .stream = {.socket = -1}, .invitation = invitation, .is_dialled = true};
    const int made = socket(address->socket.ss_family, SOCK_STREAM, 0);
    if (made < 0)
        return fail(err, "%s", strerror(errno));
    peer_stream_init(&handshake->stream, made);
    say_hello(handshake);
    return connect(made, (const struct sockaddr *)&address->socket, address->size) == 0 ||
           errno == EINPROGRESS || fail(err, "%s", strerror(errno));
}

void peer_handshake_accept(struct peer_handshake *handshake, int socket) {
    *handshake = (struct peer_handshake){0};
    peer_stream_init(&handshake->stream, socket);
}

static bool has_id(const struct peer_invitation *invitation, const struct hello *hello) {
    unsigned char id[ID_BYTES];
    derive(id, sizeof id, SUBKEY_ID, invitation);
    return sodium_memcmp(id, hello->id, sizeof id) == 0;
}

static bool send_proof(struct peer_handshake *handshake, struct error *err) {
    return peer_stream_send(&handshake->stream, handshake->other_header, PEER_HEADER_BYTES, err);
}

static bool hear_hello(struct peer_handshake *handshake, const struct hello *hello,
                       const struct peer_invitation *const *open, size_t n_open,
                       struct error *err) {
    for (size_t i = 0; i < n_open && !handshake->invitation; i++)
        if (has_id(open[i], hello)) {
            handshake->invitation = open[i];
            say_hello(handshake);
        }
    const struct peer_invitation *invitation = handshake->invitation;
    if (!invitation || !has_id(invitation, hello))
        return fail(err, "another program answers there");
    unsigned char key[PEER_KEY_BYTES];
    derive(key, sizeof key, invitation->leads ? SUBKEY_OF_FOLLOWER : SUBKEY_OF_LEADER, invitation);
    crypto_secretstream_xchacha20poly1305_init_pull(&handshake->stream.receiving, hello->header,
                                                    key);
    sodium_memzero(key, sizeof key);
    memcpy(handshake->other_header, hello->header, sizeof hello->header);
    handshake->has_heard_hello = true;
    return invitation->leads ? peer_stream_flush(&handshake->stream, err)
                             : send_proof(handshake, err);
}

static bool hear_proof(struct peer_handshake *handshake, struct error *err) {
    struct buffer proof = {0};
    if (!peer_stream_take(&handshake->stream, &proof, err))
        return false;
    if (proof.size == 0)
        return true;
    handshake->is_done = proof.size == PEER_HEADER_BYTES &&
                         sodium_memcmp(proof.data, handshake->own_header, proof.size) == 0;
    buffer_free(&proof);
    if (!handshake->is_done)
        return fail(err, "what came belongs to another connection");
    return !handshake->invitation->leads || send_proof(handshake, err);
}

bool peer_handshake_advance(struct peer_handshake *handshake,
                            const struct peer_invitation *const *open, size_t n_open,
                            struct error *err) {
    struct hello hello;
    size_t n_read;
    if (!peer_stream_flush(&handshake->stream, err) ||
        !peer_stream_read(&handshake->stream, &n_read, err))
        return false;
    if (!handshake->has_heard_hello &&
        peer_stream_take_plain(&handshake->stream, &hello, sizeof hello) &&
        !hear_hello(handshake, &hello, open, n_open, err))
        return false;
    return !handshake->has_heard_hello || hear_proof(handshake, err);
}
