/* The master gives both ends of a link the same list, and the giver sends its strips in that order.
 * So a peer names nothing, and can get only what the master listed for it. The taker checks each
 * strip against the hash in its own list before the cache has it, and then sends a receipt, which
 * lets the giver send more. A peer that sends anything else is not heard again. */
#include "worker/strip_flows.h"

#include "proto/hashes.h"
#include "worker/log.h"

enum { WINDOW_BYTES = 4 << 20, WINDOW_STRIPS = 2 /* of any size */, MAX_STRIP_BYTES = 256 << 20 };

/* A message's first byte. The bytes of a strip follow it. */
enum { SAYS_STRIP = 1, SAYS_MISSING, SAYS_RECEIPT, SAYS_STOP };

struct partner {
    uint32_t peer;
    struct buffer given, taken; /* of struct listed_strip */
    size_t n_sent, n_confirmed, n_taken;
    uint64_t unconfirmed_bytes;
    bool is_dropped;
};

static struct partner *partner_at(const struct strip_flows *flows, size_t index) {
    return &BUFFER_ITEMS(&flows->partners, struct partner)[index];
}

static size_t count_partners(const struct strip_flows *flows) {
    return BUFFER_COUNT(&flows->partners, struct partner);
}

/* NULL beyond the end. */
static const struct listed_strip *strip_at(const struct buffer *list, size_t index) {
    return index < BUFFER_COUNT(list, struct listed_strip)
               ? &BUFFER_ITEMS(list, struct listed_strip)[index]
               : NULL;
}

void flows_clear(struct strip_flows *flows) {
    for (size_t i = 0; i < count_partners(flows); i++) {
        buffer_free(&partner_at(flows, i)->given);
        buffer_free(&partner_at(flows, i)->taken);
    }
    buffer_free(&flows->partners);
    buffer_free(&flows->message);
    buffer_free(&flows->awaited);
}

static struct partner *find_partner(struct strip_flows *flows, uint32_t peer) {
    for (size_t i = 0; i < count_partners(flows); i++)
        if (partner_at(flows, i)->peer == peer)
            return partner_at(flows, i);
    BUFFER_PUSH(&flows->partners, struct partner, .peer = peer);
    return flows->partners.failed ? NULL : partner_at(flows, count_partners(flows) - 1);
}

bool flows_add(struct strip_flows *flows, const struct listed_strip *strips, size_t count,
               bool are_taken, struct error *err) {
    for (const struct listed_strip *strip = strips; strip < strips + count; strip++) {
        if (strip->peer >= MAX_PEERS || strip->bytes > MAX_STRIP_BYTES)
            return fail(err, "a strip of %u bytes cannot be copied with peer %u", strip->bytes,
                        strip->peer);
        struct partner *partner = find_partner(flows, strip->peer);
        if (!partner)
            return fail_no_memory(err);
        struct buffer *list = are_taken ? &partner->taken : &partner->given;
        buffer_append(list, strip, sizeof *strip);
        if (list->failed)
            return fail_no_memory(err);
    }
    return true;
}

static bool give_next(struct strip_flows *flows, struct partner *partner, struct peers *peers) {
    const struct listed_strip *strip = strip_at(&partner->given, partner->n_sent);
    if (!strip || (partner->n_sent - partner->n_confirmed >= WINDOW_STRIPS &&
                   partner->unconfirmed_bytes + strip->bytes > WINDOW_BYTES))
        return false;
    buffer_truncate(&flows->message, 0);
    char *bytes = buffer_extend(&flows->message, 1 + (size_t)strip->bytes);
    if (bytes && strip_cache_get(flows->cache, &strip->hash, bytes + 1, strip->bytes)) {
        bytes[0] = SAYS_STRIP;
        partner->is_dropped = !peers->ops->send(peers, partner->peer, bytes, flows->message.size);
        flows->given_bytes += partner->is_dropped ? 0 : strip->bytes;
    } else {
        partner->is_dropped = !peers->ops->send(peers, partner->peer, &(char){SAYS_MISSING}, 1);
    }
    partner->n_sent++;
    partner->unconfirmed_bytes += strip->bytes;
    return true;
}

static bool keep_strip(struct strip_flows *flows, const struct listed_strip *strip,
                       struct error *err) {
    const char *bytes = flows->message.data + 1;
    if (flows->message.size - 1 != strip->bytes || !hash_is_of(&strip->hash, bytes, strip->bytes))
        return fail(err, "it sent a strip that is not the listed one");
    if (!strip_cache_put(flows->cache, &strip->hash, bytes, strip->bytes, flows->spared_since, err))
        return false;
    flows->taken_bytes += strip->bytes;
    return true;
}

static bool hear(struct strip_flows *flows, struct partner *partner, struct peers *peers,
                 struct error *err) {
    const char says = *buffer_text(&flows->message);
    if (says == SAYS_RECEIPT && partner->n_confirmed < partner->n_sent) {
        partner->unconfirmed_bytes -= strip_at(&partner->given, partner->n_confirmed++)->bytes;
        return true;
    }
    if (says == SAYS_STOP)
        return fail(err, "it has given up");
    const struct listed_strip *strip = strip_at(&partner->taken, partner->n_taken);
    if (!strip || (says != SAYS_STRIP && says != SAYS_MISSING))
        return fail(err, "it sent what nothing asked for");
    if (says == SAYS_STRIP && !keep_strip(flows, strip, err))
        return false;
    partner->n_taken++;
    (void)peers->ops->send(peers, partner->peer, &(char){SAYS_RECEIPT}, 1);
    return true;
}

static bool owes_strips(const struct partner *partner) {
    return !partner->is_dropped && strip_at(&partner->taken, partner->n_taken);
}

static bool is_awaited(const struct partner *partner) {
    return owes_strips(partner) || (!partner->is_dropped && partner->n_confirmed < partner->n_sent);
}

static bool take_next(struct strip_flows *flows, struct partner *partner, struct peers *peers) {
    struct error err = {"there is no link to it"};
    const enum arrival arrival =
        is_awaited(partner) ? peers->ops->receive(peers, partner->peer, &flows->message) : NOT_YET;
    if (arrival == LINK_IS_DOWN || (arrival == ARRIVED && !hear(flows, partner, peers, &err))) {
        if (owes_strips(partner))
            log_line("warning: the master is to send the rest of a peer's strips: %s", err.message);
        (void)peers->ops->send(peers, partner->peer, &(char){SAYS_STOP}, 1);
        partner->is_dropped = true;
    }
    return arrival != NOT_YET;
}

bool flows_advance(struct strip_flows *flows, struct peers *peers) {
    bool has_moved = false;
    for (size_t i = 0; i < count_partners(flows); i++) {
        struct partner *partner = partner_at(flows, i);
        has_moved |= take_next(flows, partner, peers);
        has_moved |= !partner->is_dropped && give_next(flows, partner, peers);
    }
    return has_moved;
}

void flows_watch(struct strip_flows *flows, struct peers *peers, struct buffer *descriptors) {
    buffer_truncate(&flows->awaited, 0);
    for (size_t i = 0; i < count_partners(flows); i++)
        if (is_awaited(partner_at(flows, i)))
            BUFFER_PUSH(&flows->awaited, uint32_t, partner_at(flows, i)->peer);
    if (flows->awaited.size > 0)
        peers->ops->watch(peers, BUFFER_ITEMS(&flows->awaited, uint32_t),
                          BUFFER_COUNT(&flows->awaited, uint32_t), descriptors);
}

bool flows_are_taking(const struct strip_flows *flows) {
    for (size_t i = 0; i < count_partners(flows); i++)
        if (owes_strips(partner_at(flows, i)))
            return true;
    return false;
}
