#include "master/cluster/link/remote_channel.h"

#include "engine/base/clock.h"
#include "master/cluster/link/remote_lease.h"

enum { PATIENCE_TIMEOUTS = 12 };

static void expect_reply(struct channel *channel) {
    channel->quiet_since = clock_seconds();
    channel->patience_s = PATIENCE_TIMEOUTS * channel->timeout_s;
}

/* Twice the timeout, so that a worker that has gone silent is reported as that. */
static void expect_connection(struct channel *channel) {
    channel->connect_deadline = clock_seconds() + 2 * channel->timeout_s;
}

bool channel_open(struct channel *channel, void *context, const struct remote_target *target,
                  uint64_t lease, struct error *err) {
    channel->lease = lease;
    channel->timeout_s = target->settings->timeout_s;
    expect_connection(channel);
    channel->link = link_new(context, &target->address, target->keys, err);
    return channel->link;
}

void channel_close(struct channel *channel) {
    link_free(channel->link);
    for (size_t i = 0; i < CREDIT_REQUESTS; i++)
        message_clear(&channel->unanswered[i].request);
}

struct ticket channel_next_ticket(const struct channel *channel) {
    return (struct ticket){channel->lease, channel->n_sent + 1};
}

bool channel_has_credit(const struct channel *channel, const struct message *request) {
    return credit_allows(channel->n_sent - channel->n_answered, channel->unanswered_bytes,
                         message_bytes(request));
}

static struct unanswered *place_of(struct channel *channel, uint64_t number) {
    return &channel->unanswered[number % CREDIT_REQUESTS];
}

/* A link refuses a sound message only once it has closed, which channel_mend will see. */
static void send_if_open(struct channel *channel, struct message *message) {
    const bool is_sent = link_send(channel->link, message, &(struct error){""});
    (void)is_sent;
}

static void transmit(struct channel *channel, uint64_t number) {
    struct message copy = {0};
    message_share(&copy, &place_of(channel, number)->request);
    send_if_open(channel, &copy);
}

bool channel_send(struct channel *channel, struct message *request, Wire__Reply__KindCase reply,
                  struct error *err) {
    const bool ok = !request->flaw || fail(err, "%s", request->flaw);
    if (channel->n_sent == channel->n_answered)
        expect_reply(channel);
    if (ok) {
        struct unanswered *kept = place_of(channel, ++channel->n_sent);
        message_share(&kept->request, request);
        kept->reply = reply;
        channel->unanswered_bytes += message_bytes(request);
        transmit(channel, channel->n_sent);
    }
    message_clear(request);
    return ok;
}

void channel_cancel(struct channel *channel, size_t n_later) {
    uint64_t number = channel->n_sent;
    while (number > channel->n_answered &&
           (place_of(channel, number)->reply != WIRE__REPLY__KIND_RESULT || n_later-- > 0))
        number--;
    if (number == channel->n_answered)
        return;
    struct message message = {0};
    encode_cancel(&message, (struct ticket){.lease = channel->lease, .number = number});
    send_if_open(channel, &message);
}

bool channel_receive(struct channel *channel, struct message *message, const Wire__Reply **reply,
                     struct error *err) {
    *reply = NULL;
    if (!link_receive(channel->link, message))
        return true;
    const Wire__Reply *header = remote_read_reply(message, err);
    if (!header)
        return false;
    if (channel->n_answered == channel->n_sent || header->number != channel->n_answered + 1)
        return fail(err, "it sent a reply that nothing asked for");
    struct unanswered *kept = place_of(channel, header->number);
    if (header->kind_case != kept->reply)
        return fail(err, "it sent the wrong kind of reply");
    expect_reply(channel);
    channel->n_answered++;
    channel->unanswered_bytes -= message_bytes(&kept->request);
    message_clear(&kept->request);
    *reply = header;
    return true;
}

bool channel_mend(struct channel *channel, struct error *err) {
    const enum link_state state = link_state(channel->link);
    if (state == LINK_CONNECTING)
        return clock_seconds() < channel->connect_deadline ||
               fail(err, "it took one connection, but not the second that a master needs");
    if (state == LINK_READY) {
        if (channel->n_sent == channel->n_answered ||
            clock_seconds() < channel->quiet_since + channel->patience_s)
            return true;
        channel->patience_s *= 2; /* it may be the step that is slow, or the link */
    }
    if (!link_reopen(channel->link, err))
        return false;
    expect_connection(channel);
    channel->quiet_since = clock_seconds();
    for (uint64_t number = channel->n_answered + 1; number <= channel->n_sent; number++)
        transmit(channel, number);
    return true;
}
