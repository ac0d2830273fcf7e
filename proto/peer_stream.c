/* A message travels as records, so that one is on the wire while the next is encrypted, and so that
 * a length which nobody has vouched for yet is small. A record is its length and its ciphertext.
 * The last of a message has the tag PUSH. */
#include "proto/peer_stream.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "kernels/numbers.h"

enum {
    RECORD_BYTES = 32 << 10,
    READ_BYTES = 128 << 10,
    SEAL_BYTES = crypto_secretstream_xchacha20poly1305_ABYTES,
};

static size_t queue_size(const struct byte_queue *queue) {
    return queue->bytes.size - queue->n_taken;
}

static const unsigned char *queue_front(const struct byte_queue *queue) {
    return (const unsigned char *)queue->bytes.data + queue->n_taken;
}

static void queue_drop(struct byte_queue *queue, size_t size) {
    queue->n_taken += size;
    const size_t n_left = queue_size(queue);
    if (n_left > queue->n_taken / 4)
        return;
    memmove(queue->bytes.data, queue_front(queue), n_left);
    buffer_truncate(&queue->bytes, n_left);
    queue->n_taken = 0;
}

void peer_stream_init(struct peer_stream *stream, int socket) {
    *stream = (struct peer_stream){.socket = socket};
    fcntl(socket, F_SETFL, O_NONBLOCK);
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

void peer_stream_clear(struct peer_stream *stream) {
    if (stream->socket >= 0)
        close(stream->socket);
    buffer_free(&stream->unsent.bytes);
    buffer_free(&stream->unread.bytes);
    buffer_free(&stream->message);
    sodium_memzero(stream, sizeof *stream);
    stream->socket = -1;
}

static bool is_only_busy(struct error *err) {
    return errno == EAGAIN || errno == EINTR || fail(err, "%s", strerror(errno));
}

bool peer_stream_flush(struct peer_stream *stream, struct error *err) {
    if (stream->unsent.bytes.failed)
        return fail_no_memory(err);
    if (!peer_stream_has_unsent(stream))
        return true;
    const ssize_t n_sent = send(stream->socket, queue_front(&stream->unsent),
                                queue_size(&stream->unsent), MSG_NOSIGNAL);
    if (n_sent < 0)
        return is_only_busy(err);
    queue_drop(&stream->unsent, (size_t)n_sent);
    return true;
}

bool peer_stream_send(struct peer_stream *stream, const void *bytes, size_t size,
                      struct error *err) {
    if (queue_size(&stream->unsent) + size > PEER_MAX_BYTES)
        return fail(err, "too much is waiting to be sent");
    const unsigned char *rest = bytes;
    do {
        const uint32_t length = (uint32_t)min_size(size, RECORD_BYTES);
        unsigned char *record =
            buffer_extend(&stream->unsent.bytes, sizeof length + length + SEAL_BYTES);
        if (!record)
            return fail_no_memory(err);
        memcpy(record, &length, sizeof length);
        crypto_secretstream_xchacha20poly1305_push(
            &stream->sending, record + sizeof length, NULL, rest, length, NULL, 0,
            size > 0 && size == length ? crypto_secretstream_xchacha20poly1305_TAG_PUSH : 0);
        rest += length;
        size -= length;
        if (!peer_stream_flush(stream, err))
            return false;
    } while (size > 0);
    return true;
}

bool peer_stream_read(struct peer_stream *stream, size_t *n_read, struct error *err) {
    struct buffer *unread = &stream->unread.bytes;
    void *room = buffer_extend(unread, READ_BYTES);
    *n_read = 0;
    if (!room)
        return fail_no_memory(err);
    const ssize_t count = recv(stream->socket, room, READ_BYTES, 0);
    *n_read = count > 0 ? (size_t)count : 0;
    buffer_truncate(unread, unread->size - READ_BYTES + *n_read);
    return count > 0 || (count < 0 ? is_only_busy(err) : fail(err, "the connection was closed"));
}

bool peer_stream_take(struct peer_stream *stream, struct buffer *message, struct error *err) {
    struct byte_queue *unread = &stream->unread;
    uint32_t length;
    while (queue_size(unread) >= sizeof length) {
        memcpy(&length, queue_front(unread), sizeof length);
        if (length > RECORD_BYTES || stream->message.size + length > PEER_MAX_BYTES)
            return fail(err, "what came is damaged, or not from a node");
        if (queue_size(unread) < sizeof length + length + SEAL_BYTES)
            break;
        unsigned char tag, *plain = buffer_extend(&stream->message, length);
        if (!plain)
            return fail_no_memory(err);
        if (crypto_secretstream_xchacha20poly1305_pull(&stream->receiving, plain, NULL, &tag,
                                                       queue_front(unread) + sizeof length,
                                                       length + SEAL_BYTES, NULL, 0) != 0)
            return fail(err, "what came is damaged, or has another key");
        queue_drop(unread, sizeof length + length + SEAL_BYTES);
        if (tag == crypto_secretstream_xchacha20poly1305_TAG_PUSH && stream->message.size > 0) {
            *message = stream->message;
            stream->message = (struct buffer){0};
            break;
        }
    }
    return true;
}

void peer_stream_queue_plain(struct peer_stream *stream, const void *bytes, size_t size) {
    buffer_append(&stream->unsent.bytes, bytes, size);
}

bool peer_stream_take_plain(struct peer_stream *stream, void *bytes, size_t size) {
    if (queue_size(&stream->unread) < size)
        return false;
    memcpy(bytes, queue_front(&stream->unread), size);
    queue_drop(&stream->unread, size);
    return true;
}
