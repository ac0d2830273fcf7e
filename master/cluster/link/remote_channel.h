/* A lease's numbered requests and their replies, over a connection that may be reset.
 *
 * A request is kept until it is answered. After a reset all of those go again, and the worker
 * repeats the replies to the ones that it already had. One thread at a time. */
#pragma once

#include "master/cluster/link/connect.h"
#include "proto/encoding.h"

struct channel {
    struct link *link;
    uint64_t lease, n_sent, n_answered;
    double timeout_s, connect_deadline;
    double quiet_since, patience_s; /* with a connection that is open but brings no reply */
    size_t unanswered_bytes;
    struct unanswered {
        struct message request;
        Wire__Reply__KindCase reply;
    } unanswered[CREDIT_REQUESTS]; /* by request number, as a ring */
};

/* Starts from `{0}`. Close it even if this fails. */
MUST_CHECK bool channel_open(struct channel *channel, void *context,
                             const struct remote_target *target, uint64_t lease, struct error *err);
void channel_close(struct channel *channel);

struct ticket channel_next_ticket(const struct channel *channel);
bool channel_has_credit(const struct channel *channel, const struct message *request);

/* For a request that bears the next ticket, and has credit. Empties the message. */
MUST_CHECK bool channel_send(struct channel *channel, struct message *request,
                             Wire__Reply__KindCase reply, struct error *err);

/* Tells the worker that it may give up the step before the `n_later` latest steps. A reset may
 * lose that word, and the step then runs to its end. */
void channel_cancel(struct channel *channel, size_t n_later);

/* Never waits. Sets `*reply` to the header of the next one, which is of the kind that was asked
 * for and lives in `message`; or to NULL if it has not come. */
MUST_CHECK bool channel_receive(struct channel *channel, struct message *message,
                                const Wire__Reply **reply, struct error *err);

/* Connects again if the connection has closed, or has long been quiet: pings vouch only for their
 * own. Call it when nothing has come. */
MUST_CHECK bool channel_mend(struct channel *channel, struct error *err);
