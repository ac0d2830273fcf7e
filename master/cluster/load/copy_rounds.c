#include "master/cluster/load/copy_rounds.h"

#include <math.h>

#include "engine/base/clock.h"
#include "proto/encoding_copies.h"
#include "proto/encoding_links.h"
#include "proto/socket.h"

/* Doing without a worker costs less than a long wait for it. */
static const double longest_answer_s = 2, lookup_s = 100e-6, check_s = 0.05;

void copy_rounds_close(struct copy_rounds *rounds) {
    for (struct copy_worker *worker = rounds->workers; worker < rounds->workers + rounds->count;
         worker++) {
        link_free(worker->link);
        message_clear(&worker->message);
        buffer_free(&worker->given);
        buffer_free(&worker->taken);
        keys_wipe(&worker->origin.keys);
        worker->link = NULL;
        worker->is_taking = false;
    }
    socket_context_free(rounds->context);
    rounds->context = NULL;
}

static struct message *new_request(struct copy_worker *worker) {
    message_clear(&worker->message);
    worker->reply = NULL;
    return &worker->message;
}

static bool send_request(struct copy_rounds *rounds, struct copy_worker *worker) {
    const struct remote_origin *origin = &worker->origin;
    struct error err;
    if (!rounds->context)
        rounds->context = socket_context_new(&err);
    if (rounds->context && !worker->link)
        worker->link = link_new(rounds->context, &origin->address,
                                origin->is_keyed ? &origin->keys : NULL, &err);
    return worker->link && link_send(worker->link, &worker->message, &err);
}

static const Wire__Reply *await_reply(const struct copy_rounds *rounds, struct copy_worker *worker,
                                      double deadline) {
    while (!link_receive(worker->link, &worker->message)) {
        if (*rounds->is_over || !link_is_open(worker->link) || clock_seconds() > deadline)
            return NULL;
        link_wait(worker->link, -1, check_s);
    }
    return message_reply(&worker->message, &(struct error){""});
}

/* Sends the new requests, all at once, and waits for their replies. */
static void run_round(struct copy_rounds *rounds, Wire__Reply__KindCase kind, double work_s) {
    const double deadline = clock_seconds() + fmin(rounds->timeout_s, longest_answer_s) + work_s;
    struct copy_worker *end = rounds->workers + rounds->count;
    for (struct copy_worker *worker = rounds->workers; worker < end; worker++) {
        const bool has_request =
            !worker->reply && (worker->message.n_frames > 0 || worker->message.flaw);
        worker->is_asked = has_request && !worker->is_out;
        worker->is_out |= worker->is_asked && !send_request(rounds, worker);
        new_request(worker);
    }
    for (struct copy_worker *worker = rounds->workers; worker < end; worker++) {
        if (!worker->is_asked || worker->is_out)
            continue;
        const Wire__Reply *reply = await_reply(rounds, worker, deadline);
        worker->is_out = !reply || reply->kind_case != kind;
        worker->reply = worker->is_out ? NULL : reply;
    }
}

void copy_rounds_ask_stock(struct copy_worker *worker, const struct buffer *hashes) {
    encode_take_stock(new_request(worker), hashes);
}

void copy_rounds_take_stock(struct copy_rounds *rounds, size_t n_hashes) {
    run_round(rounds, WIRE__REPLY__KIND_STOCK, lookup_s * (double)n_hashes);
}

const uint8_t *copy_rounds_stock(struct copy_worker *worker, size_t n_hashes) {
    const struct frame held = decode_stock(&worker->message);
    return worker->reply && held.size == n_hashes ? held.data : NULL;
}

static bool takes_part(const struct copy_worker *worker) {
    return !worker->is_out && worker->given.size + worker->taken.size > 0;
}

static void open_ports(struct copy_rounds *rounds) {
    for (size_t i = 0; i < rounds->count; i++)
        if (takes_part(&rounds->workers[i]))
            encode_open_links(new_request(&rounds->workers[i]), (struct ticket){0}, true);
    run_round(rounds, WIRE__REPLY__KIND_LINKS, 0);
    for (size_t i = 0; i < rounds->count; i++) {
        const Wire__Reply *reply = rounds->workers[i].reply;
        rounds->workers[i].link_port = reply ? (uint16_t)reply->links->port : 0;
    }
}

static void mark_partners(const struct buffer *strips, bool is_partner[MAX_PEERS]) {
    for (size_t i = 0; i < BUFFER_COUNT(strips, struct listed_strip); i++)
        is_partner[BUFFER_ITEMS(strips, struct listed_strip)[i].peer] = true;
}

/* Each pair's key is derived from `secret`, which no worker learns. The master's loopback is not
 * another machine's. */
static void invite(struct copy_rounds *rounds, uint32_t self,
                   const uint8_t secret[crypto_kdf_KEYBYTES]) {
    struct copy_worker *worker = &rounds->workers[self];
    bool is_partner[MAX_PEERS] = {false};
    mark_partners(&worker->given, is_partner);
    mark_partners(&worker->taken, is_partner);
    struct buffer invitations = {0};
    for (uint32_t peer = 0; peer < rounds->count; peer++) {
        const struct copy_worker *other = &rounds->workers[peer];
        if (!is_partner[peer] || other->is_out)
            continue;
        struct peer_invitation invitation = {.peer = peer, .leads = self < peer};
        const uint64_t pair = self < peer ? self * MAX_PEERS + peer : peer * MAX_PEERS + self;
        crypto_kdf_derive_from_key(invitation.key, sizeof invitation.key, pair, "copylink", secret);
        if (other->link_port && (!address_is_loopback(&other->origin.address) ||
                                 address_is_loopback(&worker->origin.address)))
            invitation.address = address_with_port(&other->origin.address, other->link_port);
        buffer_append(&invitations, &invitation, sizeof invitation);
    }
    encode_connect_links(new_request(worker), (struct ticket){0},
                         BUFFER_ITEMS(&invitations, struct peer_invitation),
                         BUFFER_COUNT(&invitations, struct peer_invitation), rounds->timeout_s);
    buffer_free(&invitations);
}

void copy_rounds_start(struct copy_rounds *rounds) {
    uint8_t secret[crypto_kdf_KEYBYTES];
    if (sodium_init() < 0)
        return;
    open_ports(rounds);
    crypto_kdf_keygen(secret);
    for (uint32_t i = 0; i < rounds->count; i++)
        if (takes_part(&rounds->workers[i]))
            invite(rounds, i, secret);
    sodium_memzero(secret, sizeof secret);
    run_round(rounds, WIRE__REPLY__KIND_DONE, 0);
    struct copy_worker *end = rounds->workers + rounds->count;
    for (struct copy_worker *worker = rounds->workers; worker < end; worker++)
        if (takes_part(worker))
            encode_copy_strips(new_request(worker), &worker->given, &worker->taken);
    run_round(rounds, WIRE__REPLY__KIND_DONE, 0);
}

/* Those that only give are asked too, which tells them that the master is still there. */
bool copy_rounds_follow(struct copy_rounds *rounds) {
    struct copy_worker *end = rounds->workers + rounds->count;
    for (struct copy_worker *worker = rounds->workers; worker < end; worker++)
        if (takes_part(worker))
            encode_query_copy(new_request(worker));
    run_round(rounds, WIRE__REPLY__KIND_COPIED, 0);
    bool is_any_taking = false;
    for (struct copy_worker *worker = rounds->workers; worker < end; worker++) {
        if (worker->reply)
            worker->taken_bytes = worker->reply->copied->taken_bytes;
        worker->is_taking = worker->reply && worker->reply->copied->is_taking;
        is_any_taking |= worker->is_taking;
    }
    return is_any_taking;
}
