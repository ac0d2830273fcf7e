#include "master/server/http/exchange.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/units.h"
#include "kernels/numbers.h"
#include "master/server/http/head.h"
#include "master/server/http/idle_watch.h"
#include "master/server/http/model_choice.h"
#include "master/server/http/reply_counts.h"
#include "master/server/http/request_log.h"
#include "master/server/http/routes.h"
#include "master/server/models/residency.h"
#include "master/server/service/client.h"

enum {
    BODIES_AT_ONCE = 16,          /* of the largest size */
    LARGE_BODY_BYTES = 256 << 10, /* parsed, it may take sixty times that, so such take turns */
    MAX_DRAINED_BYTES = 256 << 20,
    BLOCK_BYTES = 16 << 10,
};

struct exchange {
    struct exchanges *shared;
    struct head head;
    struct call call; /* a status before the body has come is a refusal */
    struct buffer body;
    size_t n_received, n_charged, n_written;
    bool has_more; /* of a stream */
    struct request_record record;
};

/* Either starts its idle time anew. */
static void set_waiting(const struct exchange *x, bool is_waiting) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(x->head.connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT);
    idle_watch_touch(info ? info->socket_context : NULL, is_waiting);
}

static const char *argument(const struct exchange *x, const char *name) {
    return MHD_lookup_connection_value(x->head.connection, MHD_GET_ARGUMENT_KIND, name);
}

int connection_socket(struct MHD_Connection *connection) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD);
    return info ? info->connect_fd : -1;
}

static bool check_size(struct exchange *x, unsigned long long size) {
    const size_t most = x->shared->settings.max_body_bytes;
    return size <= most ||
           call_refuse(&x->call, HTTP_TOO_LARGE, "the body is larger than %s (--max-body)",
                       units_size(most).text);
}

static void drop_body(struct exchange *x) {
    x->shared->body_bytes -= x->n_charged;
    x->n_charged = 0;
    buffer_free(&x->body);
}

static void take_body(struct exchange *x, const char *bytes, size_t size) {
    set_waiting(x, false);
    x->n_received += size;
    if (!x->call.status && check_size(x, x->n_received)) {
        x->n_charged += size;
        if ((x->shared->body_bytes += size) / BODIES_AT_ONCE > x->shared->settings.max_body_bytes)
            call_refuse(&x->call, HTTP_UNAVAILABLE,
                        "too many large requests at once; try again soon");
        buffer_append(&x->body, bytes, size);
    }
    if (x->call.status)
        drop_body(x);
}

static bool read_body(struct exchange *x) {
    if (!(x->head.route->traits & ROUTE_POST))
        return true;
    if (x->body.size > LARGE_BODY_BYTES)
        x->call.large_body_lock = &x->shared->large_body_lock;
    if (x->head.route->traits & ROUTE_SLOTS &&
        x->body.size == 0) /* such actions are in the query */
        return true;
    return call_read_body(&x->call, &x->body);
}

/* A parsed body is large, and may hold up the others, so a call waits for its model without one. */
static bool find_model(struct exchange *x) {
    struct call *call = &x->call;
    const unsigned traits = x->head.route->traits;
    if (traits & (ROUTE_NO_MODEL | ROUTE_EARLY))
        return true;
    if (!model_choose(call))
        return false;
    if (residency_try_hold(call))
        return true;
    call_drop_body(call);
    const bool may_load =
        traits & ROUTE_LOADS ||
        (!(traits & ROUTE_PUBLIC) && model_may_load(call) && !head_is_from_foreign_site(&x->head));
    return (traits & ROUTE_NO_WEIGHTS ? residency_hold_header(call)
                                      : residency_hold(call, may_load)) &&
           read_body(x);
}

/* As soon as the reply is complete, so that a client that has read it finds its model idle. */
static void end_work(struct exchange *x) {
    if (x->call.stream)
        x->call.stream->free(x->call.stream);
    x->call.stream = NULL;
    residency_let_go(&x->call);
}

static void run_handler(struct exchange *x) {
    struct call *call = &x->call;
    set_waiting(x, true);
    const bool ok = !x->body.failed && read_body(x) && find_model(x);
    drop_body(x);
    if (ok)
        x->head.route->handle(call);
    call_drop_body(call);
    if (!call->stream)
        end_work(x);
    set_waiting(x, false);
}

static ssize_t read_content(void *context, uint64_t position, char *out, size_t room) {
    (void)position;
    struct exchange *x = context;
    struct buffer *content = &x->call.content;
    while (x->n_written == content->size && x->has_more && !content->failed) {
        buffer_truncate(content, x->n_written = 0);
        set_waiting(x, true);
        x->has_more = x->call.stream->read(x->call.stream, content);
        if (!x->has_more)
            end_work(x);
    }
    set_waiting(x, false);
    if (content->failed)
        return (ssize_t)MHD_CONTENT_READER_END_WITH_ERROR;
    const size_t size = min_size(room, content->size - x->n_written);
    memcpy(out, buffer_text(content) + x->n_written, size);
    x->n_written += size;
    return size ? (ssize_t)size : (ssize_t)MHD_CONTENT_READER_END_OF_STREAM;
}

/* Before the reply leaves, so that its client finds it in the metrics. */
static void count_reply(struct exchange *x) {
    const struct call *call = &x->call;
    const bool has_left = !call->status || (x->record.work.outcome == OUTCOME_ABANDONED &&
                                            client_has_left(call->socket));
    x->record.status = has_left ? HTTP_CLIENT_LEFT : call->status;
    x->record.model = call->model_name;
    reply_counts_add(call->reply_counts, x->head.route ? x->head.route->path : "", x->record.status,
                     catalogue_is_pinned(call->catalogue) ? NULL : call->model_name);
}

/* The exchange outlives its response. */
static enum MHD_Result respond(struct exchange *x) {
    struct call *call = &x->call;
    if (!call->status || call->content.failed)
        call_refuse(call, HTTP_SERVER_ERROR, "out of memory");
    count_reply(x);
    x->has_more = call->stream != NULL;
    struct MHD_Response *response = MHD_create_response_from_callback(
        call->stream ? MHD_SIZE_UNKNOWN : call->content.size, BLOCK_BYTES, read_content, x, NULL);
    if (!response)
        return MHD_NO;
    head_add_reply_fields(&x->head, call, response);
    const enum MHD_Result result = MHD_queue_response(x->head.connection, call->status, response);
    MHD_destroy_response(response);
    return result;
}

/* Most clients send all of a body before they read, and would see a broken connection in place of
 * an early refusal. So a refused body is read and dropped, unless it is huge or yet to be sent. */
static enum MHD_Result begin(struct exchange *x, const char *path, const char *method) {
    set_waiting(x, false);
    const struct http_settings *settings = &x->shared->settings;
    x->call = (struct call){.catalogue = settings->catalogue,
                            .reply_counts = x->shared->reply_counts,
                            .path = path,
                            .query = {.model = argument(x, "model"),
                                      .autoload = argument(x, "autoload"),
                                      .fail_on_no_slot = argument(x, "fail_on_no_slot"),
                                      .action = argument(x, "action")},
                            .work = &x->record.work,
                            .socket = connection_socket(x->head.connection)};
    request_record_start(&x->record, method, path, x->call.socket);
    x->call.shape_refusal = x->head.route ? x->head.route->shape_refusal : NULL;
    const char *length = head_field(&x->head, "Content-Length");
    const unsigned long long size = length ? strtoull(length, NULL, 10) : 0;
    const bool ok = head_check(&x->head, method, &x->call) && check_size(x, size);
    return !ok && (size > MAX_DRAINED_BYTES || head_field(&x->head, "Expect")) ? respond(x)
                                                                               : MHD_YES;
}

enum MHD_Result exchange_advance(void *context, struct MHD_Connection *connection, const char *path,
                                 const char *method, const char *version, const char *bytes,
                                 size_t *size, void **state) {
    (void)version;
    struct exchange *x = *state;
    if (!x) {
        *state = x = malloc(sizeof *x);
        if (!x)
            return MHD_NO;
        struct exchanges *shared = context;
        *x = (struct exchange){.shared = shared,
                               .head = {.settings = &shared->settings,
                                        .connection = connection,
                                        .route = route_find(path)}};
        x->shared->count++;
        return begin(x, path, method);
    }
    if (*size) {
        take_body(x, bytes, *size);
        *size = 0;
        return x->call.status && x->n_received > MAX_DRAINED_BYTES ? MHD_NO : MHD_YES;
    }
    if (!x->call.status)
        run_handler(x);
    return respond(x);
}

/* To close a socket with unread bytes resets it, and the client would lose the refusal.
 * Nothing reads the connection after this, so the bytes may as well be those of TLS. */
static void drain(int socket) {
    const double deadline = clock_seconds() + FAREWELL_S;
    struct pollfd waited = {.fd = socket, .events = POLLIN};
    char dropped[BLOCK_BYTES];
    while (clock_seconds() < deadline && poll(&waited, 1, 1000 * FAREWELL_S) > 0 &&
           read(socket, dropped, sizeof dropped) > 0)
        continue;
}

static void log_request(const struct exchange *x) {
    const struct http_settings *settings = &x->shared->settings;
    if (!settings->log ||
        (x->head.route && x->head.route->traits & ROUTE_POLLED && !settings->logs_polls))
        return;
    struct buffer line = {0};
    request_record_describe(&x->record, &line);
    settings->log(buffer_text(&line));
    buffer_free(&line);
}

void exchange_end(void *context, struct MHD_Connection *connection, void **state,
                  enum MHD_RequestTerminationCode reason) {
    (void)context, (void)reason;
    struct exchange *x = *state;
    if (!x) { /* the library has refused the request by itself */
        drain(connection_socket(connection));
        return;
    }
    end_work(x);
    if (!x->record.status)
        count_reply(x);
    log_request(x);
    drop_body(x);
    buffer_free(&x->call.content);
    x->shared->count--;
    free(x);
    *state = NULL;
}
