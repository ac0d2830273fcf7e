#include "master/cluster/inquiry.h"

#include <stdlib.h>

#include "engine/base/clock.h"
#include "master/cluster/remote_lease.h"
#include "proto/encoding.h"
#include "proto/socket.h"

static const Wire__Status *ask(struct inquiry *inquiry, struct link *link, struct error *err) {
    encode_status_query(&inquiry->message);
    const Wire__Reply *reply = approach_ask(link, &inquiry->target, &inquiry->message, err)
                                   ? remote_read_reply(&inquiry->message, err)
                                   : NULL;
    if (reply && reply->kind_case == WIRE__REPLY__KIND_STATUS)
        return remote_check_version(reply->status->version, err) ? reply->status : NULL;
    if (reply)
        error_set(err, "it answers with something else, so it is not a Shoal worker");
    return NULL;
}

static void *inquire(void *argument) {
    struct inquiry *inquiry = argument;
    struct remote_target *target = &inquiry->target;
    struct error *err = &inquiry->err;
    if (!approach_find(target, &inquiry->endpoint, clock_seconds() + target->settings->wait_s, err))
        return NULL;
    void *context = socket_context_new(err);
    struct link *link = context ? link_new(context, &target->address, target->keys, err) : NULL;
    inquiry->status = link ? ask(inquiry, link, err) : NULL;
    link_free(link);
    socket_context_free(context);
    return NULL;
}

static bool run_all(struct inquiries *inquiries, const struct buffer *endpoints,
                    const struct remote_target *target, struct error *err) {
    const size_t n_endpoints = BUFFER_COUNT(endpoints, struct endpoint);
    inquiries->items = calloc(n_endpoints + 1, sizeof *inquiries->items);
    bool ok = inquiries->items || fail_no_memory(err);
    for (size_t i = 0; ok && i < n_endpoints; i++) {
        const struct endpoint *endpoint = &BUFFER_ITEMS(endpoints, struct endpoint)[i];
        if (approach_is_local(endpoint))
            continue;
        struct inquiry *inquiry = &inquiries->items[inquiries->count++];
        inquiry->endpoint = *endpoint;
        inquiry->target = *target;
        ok = thread_start(&inquiry->thread, inquire, inquiry, err);
    }
    for (size_t i = 0; i < inquiries->count; i++)
        thread_join(&inquiries->items[i].thread);
    return ok &&
           (inquiries->count > 0 || fail(err, "--rpc lists no worker; give one as HOST:PORT"));
}

bool inquiries_run(struct inquiries *inquiries, const char *list,
                   const struct remote_settings *settings, struct error *err) {
    static const atomic_bool never;
    *inquiries = (struct inquiries){0};
    struct keys keys;
    struct buffer endpoints = {0};
    struct remote_target target = {.settings = settings, .is_cancelled = &never};
    const bool ok = approach_load_keys(settings, &keys, &target.keys, err) &&
                    (endpoint_parse_list(list, &endpoints, err) || fail_within(err, "--rpc")) &&
                    run_all(inquiries, &endpoints, &target, err);
    buffer_free(&endpoints);
    keys_wipe(&keys);
    return ok;
}

void inquiries_clear(struct inquiries *inquiries) {
    for (size_t i = 0; i < inquiries->count; i++)
        message_clear(&inquiries->items[i].message);
    free(inquiries->items);
    *inquiries = (struct inquiries){0};
}
