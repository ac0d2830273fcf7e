#include "master/cluster/link/connect.h"

#include <math.h>
#include <poll.h>
#include <strings.h>

#include "engine/base/clock.h"
#include "proto/probe.h"
#include "proto/socket.h"

enum { RETRY_MS = 50 };
static const double shortest_connect_s = 1.5; /* allows for one lost packet */

bool connect_is_word(const struct endpoint *endpoint, const char *word) {
    return endpoint->is_bare && strcasecmp(endpoint->host, word) == 0;
}

bool connect_load_keys(const struct remote_settings *settings, struct keys *keys,
                       const struct keys **loaded, struct error *err) {
    struct error warning = {""};
    *loaded = settings->key_path ? keys : NULL;
    if (settings->key_path && !keys_load(settings->key_path, KEY_MASTER, keys, &warning, err))
        return false;
    if (*warning.message && settings->notice)
        settings->notice(settings->context, warning.message);
    return true;
}

/* ZeroMQ would try only one of a name's addresses, so find the one that the worker is on. */
static enum probe_outcome probe_endpoint(struct remote_target *target,
                                         const struct endpoint *endpoint, double deadline,
                                         struct error *err) {
    const double timeout_s = target->settings->timeout_s;
    struct addresses addresses;
    if (!endpoint_resolve(endpoint, timeout_s, &addresses, err))
        return addresses.may_resolve_later ? PROBE_ABSENT : PROBE_SILENT;
    struct probe_limits limits = {
        .connect_s = fmin(timeout_s, fmax(deadline - clock_seconds(), shortest_connect_s)),
        .greeting_s = timeout_s,
        .is_cancelled = target->is_cancelled,
    };
    /* If all are absent, the first is the one whose cause is told. */
    for (size_t i = 0; i < addresses.count; i++) {
        struct error cause;
        target->address = addresses.items[i];
        enum probe_outcome outcome = probe(&target->address, &limits, &cause);
        if (outcome == PROBE_FOREIGN || outcome == PROBE_SILENT ||
            (outcome == PROBE_ABSENT && i == 0))
            *err = cause;
        if (outcome != PROBE_ABSENT)
            return outcome;
    }
    return PROBE_ABSENT;
}

bool connect_find(struct remote_target *target, const struct endpoint *endpoint, double deadline,
                  struct error *err) {
    enum probe_outcome outcome;
    target->endpoint = *endpoint;
    target->is_absent = target->is_down = true;
    while ((outcome = probe_endpoint(target, endpoint, deadline, err)) == PROBE_ABSENT) {
        if (*target->is_cancelled || clock_seconds() >= deadline)
            return fail(err,
                        "no worker after %g s (--rpc-wait): %s; is rpc-server running there, on "
                        "that port, with -H 0.0.0.0 and a key?",
                        target->settings->wait_s, err->message);
        poll(NULL, 0, RETRY_MS);
    }
    target->is_absent = false;
    target->is_down = outcome == PROBE_SILENT;
    if (outcome == PROBE_KEYED && !target->keys)
        return fail(err, "the worker requires a key; give its master.key with --key or SHOAL_KEY");
    if (outcome == PROBE_PLAIN && target->keys)
        return fail(err, "the worker has no key, and a master with one never talks in plain text; "
                         "start it with --key worker.key, or run the master without a key");
    return outcome == PROBE_KEYED || outcome == PROBE_PLAIN;
}

static bool check_handshake(enum link_state state, bool is_keyed, struct error *err) {
    if (state == LINK_KEY_REFUSED)
        return fail(err, "the worker does not list this master's key; use the master.key that was "
                         "made with its worker.key");
    if (state == LINK_HANDSHAKE_FAILED && is_keyed)
        return fail(err, "the worker's key and this master's are from different pairs; use the two "
                         "files of one `shoal keygen`");
    if (state == LINK_HANDSHAKE_FAILED)
        return fail(err, "this is some other ZeroMQ service, not a Shoal worker; check the port");
    return state != LINK_CLOSED || fail(err, CONNECTION_CLOSED);
}

/* If it cannot be sent, the link's state will soon have the better explanation. */
static void send_copy(struct link *link, struct message *request) {
    struct message copy = {0};
    message_share(&copy, request);
    const bool is_sent = link_send(link, &copy, &(struct error){""});
    (void)is_sent;
}

/* A worker that strangers flood may drop a handshake, which looks the same as a wrong key. */
static bool await_answer(struct link *link, const struct remote_target *target,
                         struct message *request, struct message *answer, struct error *err) {
    double deadline = clock_seconds() + target->settings->timeout_s;
    send_copy(link, request);
    while (!*target->is_cancelled && clock_seconds() < deadline) {
        enum link_state state = link_state(link);
        if (link_receive(link, answer))
            return true;
        if (state == LINK_HANDSHAKE_FAILED && link_reopen(link, err))
            send_copy(link, request);
        else if (!check_handshake(state, target->keys, err))
            return false;
        link_wait(link, -1, RETRY_MS / 1000.0);
    }
    return fail(err, "no answer to a hello in %g s: it is frozen, or is not a Shoal worker",
                target->settings->timeout_s);
}

bool connect_ask(struct link *link, const struct remote_target *target, struct message *message,
                 struct error *err) {
    struct message request = {0};
    message_share(&request, message);
    const bool ok = await_answer(link, target, &request, message, err);
    message_clear(&request);
    return ok;
}
