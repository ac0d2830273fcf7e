#include "master/cluster/link/status_query.h"

#include <stdlib.h>

#include "engine/base/clock.h"
#include "master/cluster/link/remote_lease.h"
#include "proto/encoding.h"
#include "proto/socket.h"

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

static bool run_all(struct status_queries *status_queries, const struct buffer *endpoints,
                    const struct remote_target *target, struct error *err) {
    const size_t n_endpoints = BUFFER_COUNT(endpoints, struct endpoint);
    status_queries->items = calloc(n_endpoints + 1, sizeof *status_queries->items);
    bool ok = status_queries->items || fail_no_memory(err);
    for (size_t i = 0; ok && i < n_endpoints; i++) {
        const struct endpoint *endpoint = &BUFFER_ITEMS(endpoints, struct endpoint)[i];
        if (connect_is_local(endpoint))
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
    const bool ok = connect_load_keys(settings, &keys, &target.keys, err) &&
                    (endpoint_parse_list(list, &endpoints, err) || fail_within(err, "--rpc")) &&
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
