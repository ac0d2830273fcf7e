#include "master/cluster/link/status_query.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "master/cluster/discovery/discovery.h"
#include "master/cluster/link/remote_lease.h"
#include "proto/encoding.h"
#include "proto/socket.h"

enum { LEAST_SETTLING_S = 3, SEARCH_PAUSE_MS = 100 };

static const Wire__Status *ask(struct status_query *status_query, struct link *link,
                               struct error *err) {
    encode_status_query(&status_query->message);
    const Wire__Reply *reply = connect_ask(link, &status_query->target, &status_query->message, err)
                                   ? remote_read_reply(&status_query->message, err)
                                   : NULL;
    if (reply && reply->kind_case == WIRE__REPLY__KIND_STATUS)
        return remote_check_version(reply->status->version, err) ? reply->status : NULL;
    if (reply)
        error_set(err, "it answers with something else, so it is not a Shoal worker");
    return NULL;
}

static void *run_query(void *argument) {
    struct status_query *status_query = argument;
    struct remote_target *target = &status_query->target;
    struct error *err = &status_query->err;
    if (!connect_find(target, &status_query->endpoint, clock_seconds() + target->settings->wait_s,
                      err))
        return NULL;
    void *context = socket_context_new(err);
    struct link *link = context ? link_new(context, &target->address, target->keys, err) : NULL;
    status_query->status = link ? ask(status_query, link, err) : NULL;
    link_free(link);
    socket_context_free(context);
    return NULL;
}

static bool is_word(const struct endpoint *endpoint) {
    return connect_is_word(endpoint, NODE_LOCAL) || connect_is_word(endpoint, NODE_AUTO);
}

/* Appends a `struct endpoint_text` for each of its addresses. */
static void append_urls(const struct endpoint *endpoint, double timeout_s, struct buffer *urls) {
    struct addresses addresses;
    if (is_word(endpoint) ||
        !endpoint_resolve(endpoint, timeout_s, &addresses, &(struct error){""}))
        return;
    for (size_t i = 0; i < addresses.count; i++) {
        const struct endpoint_text url = address_url(&addresses.items[i]);
        buffer_append(urls, &url, sizeof url);
    }
}

static bool ends_in_a_repeat(const struct buffer *urls) {
    const struct endpoint_text *items = BUFFER_ITEMS(urls, struct endpoint_text);
    const size_t count = BUFFER_COUNT(urls, struct endpoint_text);
    for (size_t i = 0; i + 1 < count; i++)
        if (strcmp(items[i].text, items[count - 1].text) == 0)
            return true;
    return false;
}

static void append_unlisted(const struct buffer *found, double timeout_s,
                            struct buffer *endpoints) {
    struct buffer urls = {0};
    for (size_t i = 0; i < BUFFER_COUNT(endpoints, struct endpoint); i++)
        append_urls(&BUFFER_ITEMS(endpoints, struct endpoint)[i], timeout_s, &urls);
    for (size_t i = 0; i < BUFFER_COUNT(found, struct endpoint); i++) {
        const struct endpoint *endpoint = &BUFFER_ITEMS(found, struct endpoint)[i];
        append_urls(endpoint, timeout_s, &urls);
        if (!ends_in_a_repeat(&urls))
            buffer_append(endpoints, endpoint, sizeof *endpoint);
    }
    buffer_free(&urls);
}

/* Fails without Avahi, or if the list is left without any worker. */
static bool append_announced(const struct remote_target *target, struct buffer *endpoints,
                             struct error *err) {
    const struct remote_settings *settings = target->settings;
    const double deadline = remote_first_deadline(settings);
    struct discovery *discovery = discovery_new(target->keys, err);
    if (!discovery)
        return false;
    struct buffer found = {0};
    do {
        discovery_wait_settled(discovery, fmax(settings->timeout_s, LEAST_SETTLING_S));
        discovery_list(discovery, &found);
    } while (!found.size && clock_seconds() < deadline && poll(NULL, 0, SEARCH_PAUSE_MS) == 0);
    append_unlisted(&found, settings->timeout_s, endpoints);
    bool ok = false;
    for (size_t i = 0; i < BUFFER_COUNT(endpoints, struct endpoint); i++)
        ok |= !is_word(&BUFFER_ITEMS(endpoints, struct endpoint)[i]);
    ok = ok && discovery_has_avahi(discovery);
    if (!ok)
        discovery_explain(discovery, err);
    buffer_free(&found);
    discovery_free(discovery);
    return ok || fail_within(err, "--rpc " NODE_AUTO " found no worker");
}

static bool run_all(struct status_queries *status_queries, const struct buffer *endpoints,
                    const struct remote_target *target, struct error *err) {
    const size_t n_endpoints = BUFFER_COUNT(endpoints, struct endpoint);
    status_queries->items = calloc(n_endpoints + 1, sizeof *status_queries->items);
    bool ok = status_queries->items || fail_no_memory(err);
    for (size_t i = 0; ok && i < n_endpoints; i++) {
        const struct endpoint *endpoint = &BUFFER_ITEMS(endpoints, struct endpoint)[i];
        if (is_word(endpoint))
            continue;
        struct status_query *status_query = &status_queries->items[status_queries->count++];
        status_query->endpoint = *endpoint;
        status_query->target = *target;
        ok = thread_start(&status_query->thread, run_query, status_query, err);
    }
    for (size_t i = 0; i < status_queries->count; i++)
        thread_join(&status_queries->items[i].thread);
    return ok &&
           (status_queries->count > 0 || fail(err, "--rpc lists no worker; give one as HOST:PORT"));
}

bool status_queries_run(struct status_queries *status_queries, const char *list,
                        const struct remote_settings *settings, struct error *err) {
    static const atomic_bool never;
    *status_queries = (struct status_queries){0};
    struct keys keys;
    struct buffer endpoints = {0};
    struct remote_target target = {.settings = settings, .is_cancelled = &never};
    const bool ok =
        connect_load_keys(settings, &keys, &target.keys, err) &&
        (endpoint_parse_list(list, &endpoints, err) || fail_within(err, "--rpc")) &&
        (!remote_list_has(list, NODE_AUTO) || append_announced(&target, &endpoints, err)) &&
        run_all(status_queries, &endpoints, &target, err);
    buffer_free(&endpoints);
    keys_wipe(&keys);
    return ok;
}

void status_queries_clear(struct status_queries *status_queries) {
    for (size_t i = 0; i < status_queries->count; i++)
        message_clear(&status_queries->items[i].message);
    free(status_queries->items);
    *status_queries = (struct status_queries){0};
}
