#include "proto/message.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/buffer.h"
#include "engine/base/units.h"
#include "kernels/narrow.h"
#include "kernels/numbers.h"
#include "proto/socket.h"

/* protobuf-c can turn a small header into a huge tree, so its allocations draw on an allowance. */
static void *allocate_within(void *allowance, size_t bytes) {
    size_t *left = allowance;
    if (bytes > *left)
        return NULL;
    *left -= bytes;
    return malloc(bytes);
}

static void release(void *allowance, void *memory) {
    (void)allowance;
    free(memory);
}

void message_clear(struct message *message) {
    for (size_t i = 0; i < message->n_frames; i++)
        zmq_msg_close(&message->frames[i]);
    if (message->header)
        protobuf_c_message_free_unpacked(message->header, &(ProtobufCAllocator){.free = release});
    message->n_frames = 0;
    message->flaw = NULL;
    message->header = NULL;
}

static void *add_frame(struct message *message, size_t size) {
    if (message->n_frames == MAX_FRAMES || size > MAX_FRAME_BYTES) {
        message->flaw = "the message is too large for the protocol; try a smaller -ub";
        return NULL;
    }
    zmq_msg_t *frame = &message->frames[message->n_frames];
    if (zmq_msg_init_size(frame, size) != 0) {
        message->flaw = "out of memory";
        return NULL;
    }
    message->n_frames++;
    return zmq_msg_data(frame);
}

void message_add_header(struct message *message, const ProtobufCMessage *header) {
    uint8_t *packed = add_frame(message, protobuf_c_message_get_packed_size(header));
    if (packed)
        protobuf_c_message_pack(header, packed);
}

void message_add(struct message *message, const void *bytes, size_t size) {
    void *copy = add_frame(message, size);
    if (copy && size)
        memcpy(copy, bytes, size);
}

void message_add_floats(struct message *message, const float *values, size_t count,
                        bool is_narrow) {
    void *narrow = is_narrow ? add_frame(message, count * NARROW_BYTES) : NULL;
    if (narrow)
        narrow_pack(values, count, narrow);
    if (!is_narrow)
        message_add(message, values, count * sizeof *values);
}

void message_share(struct message *copy, struct message *message) {
    copy->flaw = message->flaw;
    for (; copy->n_frames < message->n_frames; copy->n_frames++) {
        zmq_msg_init(&copy->frames[copy->n_frames]);
        zmq_msg_copy(&copy->frames[copy->n_frames], &message->frames[copy->n_frames]);
    }
}

size_t message_bytes(const struct message *message) {
    size_t bytes = 0;
    for (size_t i = 0; i < message->n_frames; i++)
        bytes += zmq_msg_size(&message->frames[i]);
    return bytes;
}

static bool send_part(void *socket, const char *bytes, size_t size, bool has_more) {
    zmq_msg_t part;
    if (zmq_msg_init_size(&part, size) != 0)
        return false;
    memcpy(zmq_msg_data(&part), bytes, size);
    const bool ok = socket_send(socket, &part, has_more);
    zmq_msg_close(&part);
    return ok;
}

static bool send_frame(void *socket, zmq_msg_t *frame, bool has_more) {
    const size_t size = zmq_msg_size(frame);
    if (size < PART_BYTES)
        return socket_send(socket, frame, has_more);
    for (size_t start = 0; start <= size; start += PART_BYTES) {
        const size_t part_size = min_size(size - start, PART_BYTES);
        if (!send_part(socket, (const char *)zmq_msg_data(frame) + start, part_size,
                       has_more || part_size == PART_BYTES))
            return false;
    }
    return true;
}

static bool send_frames(struct message *message, void *socket, struct error *err) {
    if (message->flaw)
        return fail(err, "%s", message->flaw);
    for (size_t i = 0; i < message->n_frames; i++)
        if (!send_frame(socket, &message->frames[i], i + 1 < message->n_frames))
            return fail(err, "%s", errno == EAGAIN ? CONNECTION_CLOSED : zmq_strerror(errno));
    return true;
}

bool message_send(struct message *message, void *socket, struct error *err) {
    bool ok = send_frames(message, socket, err);
    message_clear(message);
    return ok;
}

static void release_joined(void *bytes, void *hint) {
    (void)hint;
    free(bytes);
}

/* Replaces a frame's first part with all of it, and says whether more frames follow. */
static bool join_parts(struct message *message, zmq_msg_t *frame, void *socket) {
    struct buffer joined = {0};
    bool has_more, is_last;
    do {
        has_more = zmq_msg_more(frame);
        is_last = !has_more || zmq_msg_size(frame) != PART_BYTES;
        if (joined.size + zmq_msg_size(frame) > MAX_FRAME_BYTES)
            message->flaw = "a frame is too large for the protocol";
        if (!message->flaw)
            buffer_append(&joined, zmq_msg_data(frame), zmq_msg_size(frame));
        zmq_msg_close(frame);
    } while (!is_last && socket_receive(socket, frame));
    if (!message->flaw && (joined.failed || zmq_msg_init_data(frame, joined.data, joined.size,
                                                              release_joined, NULL) != 0))
        message->flaw = "out of memory";
    if (message->flaw) {
        buffer_free(&joined);
        zmq_msg_init(frame);
    }
    return has_more;
}

bool message_receive(struct message *message, void *socket) {
    message_clear(message);
    for (bool has_more = true; has_more;) {
        if (message->n_frames == MAX_FRAMES) {
            message->flaw = "the message has too many frames";
            zmq_msg_close(&message->frames[--message->n_frames]);
        }
        zmq_msg_t *frame = &message->frames[message->n_frames];
        if (!socket_receive(socket, frame)) {
            message_clear(message);
            return false;
        }
        message->n_frames++;
        has_more = zmq_msg_size(frame) == PART_BYTES ? join_parts(message, frame, socket)
                                                     : zmq_msg_more(frame);
    }
    return true;
}

struct frame message_frame(struct message *message, size_t index) {
    if (index >= message->n_frames)
        return (struct frame){"", 0};
    zmq_msg_t *frame = &message->frames[index];
    return (struct frame){zmq_msg_data(frame), zmq_msg_size(frame)};
}

static bool unpack(struct message *message, const ProtobufCMessageDescriptor *type,
                   struct error *err) {
    if (message->header)
        return true;
    if (message->flaw)
        return fail(err, "%s", message->flaw);
    struct frame packed = message_frame(message, 0);
    if (packed.size > MAX_HEADER_BYTES)
        return fail(err, "the header is larger than %s", units_size(MAX_HEADER_BYTES).text);
    size_t allowance = MAX_UNPACKED_BYTES;
    ProtobufCAllocator allocator = {allocate_within, release, &allowance};
    message->header = protobuf_c_message_unpack(type, &allocator, packed.size, packed.data);
    return message->header || fail(err, "the header is malformed, or unpacks to more than %s",
                                   units_size(MAX_UNPACKED_BYTES).text);
}

const Wire__Request *message_request(struct message *message, struct error *err) {
    return unpack(message, &wire__request__descriptor, err) ? (void *)message->header : NULL;
}

const Wire__Reply *message_reply(struct message *message, struct error *err) {
    return unpack(message, &wire__reply__descriptor, err) ? (void *)message->header : NULL;
}

/* A small frame arrives as a slice of ZeroMQ's receive buffer, wherever it happened to fall. */
static bool align(zmq_msg_t *frame, struct error *err) {
    if ((uintptr_t)zmq_msg_data(frame) % sizeof(uint32_t) == 0)
        return true;
    zmq_msg_t copy;
    if (zmq_msg_init_size(&copy, zmq_msg_size(frame)) != 0)
        return fail_no_memory(err);
    memcpy(zmq_msg_data(&copy), zmq_msg_data(frame), zmq_msg_size(frame));
    zmq_msg_move(frame, &copy);
    return true;
}

static bool check_array(struct message *message, size_t index, size_t item_bytes,
                        struct error *err) {
    if (index >= message->n_frames)
        return fail(err, "frame %zu is missing", index);
    size_t size = zmq_msg_size(&message->frames[index]);
    return size % item_bytes == 0 ||
           fail(err, "frame %zu has %zu bytes, not a multiple of %zu", index, size, item_bytes);
}

const void *message_array(struct message *message, size_t index, size_t item_bytes, size_t *n_items,
                          struct error *err) {
    if (!check_array(message, index, item_bytes, err) || !align(&message->frames[index], err))
        return NULL;
    struct frame frame = message_frame(message, index);
    *n_items = frame.size / item_bytes;
    return frame.data;
}

static bool widen(zmq_msg_t *frame, struct error *err) {
    const size_t count = zmq_msg_size(frame) / NARROW_BYTES;
    if (count > MAX_FRAME_BYTES / sizeof(float))
        return fail(err, "its floats widen to more than %s", units_size(MAX_FRAME_BYTES).text);
    zmq_msg_t wide;
    if (zmq_msg_init_size(&wide, count * sizeof(float)) != 0)
        return fail_no_memory(err);
    narrow_unpack(zmq_msg_data(frame), count, zmq_msg_data(&wide));
    zmq_msg_move(frame, &wide);
    return true;
}

const float *message_floats(struct message *message, size_t index, bool is_narrow, size_t *count,
                            struct error *err) {
    if (is_narrow &&
        (!check_array(message, index, NARROW_BYTES, err) || !widen(&message->frames[index], err)))
        return NULL;
    return message_array(message, index, sizeof(float), count, err);
}
