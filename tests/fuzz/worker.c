/* An input is what one master sends to a real worker, after its hello.
 *
 * A message is a byte with the count of its frames, and for each a u16 size, a byte that says how
 * many more times to repeat it, and its bytes. The lease and the next number go before a header's
 * own fields, which may override them. Each message must get a reply, and the lease's memory must
 * all come back.
 *
 * Messages of a copy of strips, which name the lease 0, go to a second worker. Only that one has a
 * cache, so that an input's weights are not there for the next. */
#include "proto/encoding.h"
#include "proto/link.h"
#include "proto/socket.h"
#include "tests/fuzz/fuzz.h"

enum { MEASURING_BYTES = 16 }; /* a speed trial is slow, so only the shortest inputs get one */

static struct own_worker worker, copier;
static struct link *connection;

static const Wire__Reply *exchange(struct link *link, struct message *message) {
    struct error err;
    require(link_send(link, message, &err), &err);
    while (!link_receive(link, message)) {
        REQUIRE(link_is_open(link));
        link_wait(link, -1, 1);
    }
    const Wire__Reply *reply = message_reply(message, &err);
    require(reply, &err);
    return reply;
}

static uint64_t take_lease(struct message *message) {
    Wire__Version version = protocol_version();
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.version = &version;
    hello.master = "fuzzer";
    Wire__Request request = encode_envelope((struct ticket){0}, WIRE__REQUEST__KIND_HELLO);
    request.hello = &hello;
    message_add_header(message, &request.base);
    return exchange(connection, message)->welcome->grant->lease;
}

static const Wire__Reply *send_signal(struct message *message, uint64_t lease,
                                      Wire__Request__KindCase kind) {
    message_clear(message);
    encode_signal(message, lease, kind);
    return exchange(connection, message);
}

static void take_message(struct input *input, struct ticket ticket, struct message *message) {
    const Wire__Request envelope = encode_envelope(ticket, WIRE__REQUEST__KIND__NOT_SET);
    uint8_t packed[32];
    struct buffer frame = {0};
    buffer_append(&frame, packed, wire__request__pack(&envelope, packed));
    message_clear(message);
    for (size_t n_left = (take_number(input, 1) + MAX_FRAMES - 1) % MAX_FRAMES + 1; n_left-- > 0;) {
        const size_t size = take_number(input, 2), n_repeats = take_number(input, 1);
        const struct input run = take_run(input, size);
        for (size_t i = 0; i <= n_repeats; i++)
            buffer_append(&frame, run.data, run.size);
        message_add(message, frame.data, frame.size);
        buffer_truncate(&frame, 0);
    }
    buffer_free(&frame);
}

/* A worker is not to dial whatever an input names, nor to wait long for a peer. A cancel has no
 * reply. */
static bool is_left_out(const Wire__Request *request, size_t input_bytes) {
    if (request->kind_case == WIRE__REQUEST__KIND_CANCEL)
        return true;
    if (request->kind_case != WIRE__REQUEST__KIND_CONNECT_LINKS)
        return request->kind_case == WIRE__REQUEST__KIND_MEASURE && input_bytes > MEASURING_BYTES;
    for (size_t i = 0; i < request->connect_links->n_invitations; i++)
        if (request->connect_links->invitations[i]->address)
            return true;
    return request->connect_links->silence_s > 0.2;
}

static bool is_of_copy(const Wire__Request *request) {
    return request->lease == 0 && request->kind_case != WIRE__REQUEST__KIND_HELLO;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static void *context;
    struct error err;
    if (!context) {
        own_worker_start(&worker, 2, KEEPS_IN_MEMORY);
        own_worker_start(&copier, 1, KEEPS_ON_DISK);
        require((context = socket_context_new(&err)), &err);
        require((connection = link_new(context, &worker.address, NULL, &err)), &err);
    }
    struct message message = {0};
    struct link *copy = NULL; /* a copy ends with its connection */
    struct ticket ticket = {take_lease(&message), 1};
    for (struct input input = {data, size}; input.size > 0;) {
        take_message(&input, ticket, &message);
        const Wire__Request *request = message_request(&message, &err);
        if (request && is_left_out(request, size))
            continue;
        if (request && is_of_copy(request)) {
            if (!copy)
                require((copy = link_new(context, &copier.address, NULL, &err)), &err);
            exchange(copy, &message);
            continue;
        }
        const Wire__Reply *reply = exchange(connection, &message);
        ticket.number += reply->number == ticket.number;
        if (reply->kind_case == WIRE__REPLY__KIND_WELCOME && reply->welcome->grant)
            send_signal(&message, reply->welcome->grant->lease, WIRE__REQUEST__KIND_GOODBYE);
        send_signal(&message, ticket.lease, WIRE__REQUEST__KIND_PING);
    }
    send_signal(&message, ticket.lease, WIRE__REQUEST__KIND_GOODBYE);
    link_free(copy);
    message_clear(&message);
    REQUIRE(worker.offers.items[0].budget.used_bytes == 0);
    return 0;
}
