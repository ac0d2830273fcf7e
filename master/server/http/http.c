#include "master/server/http/http.h"

#include <microhttpd.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/units.h"
#include "kernels/numbers.h"
#include "master/server/http/idle_watch.h"
#include "master/server/http/model_choice.h"
#include "master/server/http/reply_counts.h"
#include "master/server/http/request_log.h"
#include "master/server/http/routes.h"
#include "master/server/models/residency.h"

enum {
    BODIES_AT_ONCE = 16,          /* of the largest size */
    LARGE_BODY_BYTES = 256 << 10, /* parsed, it may take sixty times that, so such take turns */
    MAX_DRAINED_BYTES = 256 << 20,
    BLOCK_BYTES = 16 << 10,
    MAX_HEADER_BYTES =
        60 << 10, /* cookies are by host, not by port, so other apps' come here too */
    CONNECTION_BYTES =
        128 << 10, /* the library keeps a request's headers and its reply's in this */
    FAREWELL_S = 2,
};

static const char page_policy[] = "default-src 'none'; script-src 'self'; style-src 'self'; "
                                  "img-src 'self'; connect-src 'self'; base-uri 'none'; "
                                  "form-action 'none'; frame-ancestors 'none'";

struct http {
    struct http_settings settings;
    struct MHD_Daemon *daemon;
    struct idle_watch *idle_watch;
    struct reply_counts *reply_counts;
    pthread_mutex_t large_body_lock;
    atomic_size_t n_exchanges, body_bytes;
};

/* One request, from its headers to the end of its reply. */
struct exchange {
    struct http *http;
    struct MHD_Connection *connection;
    const struct route *route;
    struct call call; /* a status before the body has come is a refusal */
    struct buffer body;
    size_t n_received, n_charged, n_written;
    bool has_more; /* of a stream */
    struct request_record record;
};

static const char *header(const struct exchange *x, const char *name) {
    return MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, name);
}

/* Either starts its idle time anew. */
static void set_waiting(const struct exchange *x, bool is_waiting) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(x->connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT);
    idle_watch_touch(info ? info->socket_context : NULL, is_waiting);
}

static const char *argument(const struct exchange *x, const char *name) {
    return MHD_lookup_connection_value(x->connection, MHD_GET_ARGUMENT_KIND, name);
}

static int socket_of(struct MHD_Connection *connection) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD);
    return info ? info->connect_fd : -1;
}

static void on_connection(void *context, struct MHD_Connection *connection, void **watched,
                          enum MHD_ConnectionNotificationCode event) {
    const struct http *http = context;
    if (event == MHD_CONNECTION_NOTIFY_STARTED)
        *watched = idle_watch_add(http->idle_watch, socket_of(connection));
    else
        idle_watch_remove(*watched);
}

/* A page from anywhere can post here without asking, even if it may not read the reply. */
static bool is_from_foreign_page(const struct exchange *x) {
    const char *origin = header(x, "Origin"), *site = header(x, "Sec-Fetch-Site");
    if (!origin || access_allows_origin(x->http->settings.access, origin))
        return false;
    if (site)
        return strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0;
    const char *host = header(x, "Host"), *authority = strstr(origin, "://");
    if (!authority || (x->http->settings.tls && strncmp(origin, "http:", strlen("http:")) == 0))
        return true;
    return strncmp(origin, "http", 4) == 0 && (!host || strcmp(authority + 3, host) != 0);
}

/* An image on such a page makes a GET without an Origin, which must not load and unload models. */
static bool is_from_foreign_site(const struct exchange *x) {
    const char *site = header(x, "Sec-Fetch-Site");
    if (header(x, "Origin"))
        return is_from_foreign_page(x);
    return site && strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0;
}

/* A page cannot take Origin off a request that has a body. */
static bool is_from_browser(const struct exchange *x) {
    const char *agent = header(x, "User-Agent");
    return header(x, "Origin") || (agent && strncmp(agent, "Mozilla/", strlen("Mozilla/")) == 0);
}

static size_t header_bytes(const struct exchange *x) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(x->connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE);
    return info ? info->header_size : 0;
}

static bool check_size(struct exchange *x, unsigned long long size) {
    const size_t most = x->http->settings.max_body_bytes;
    return size <= most ||
           call_refuse(&x->call, HTTP_TOO_LARGE, "the body is larger than %s (--max-body)",
                       units_size(most).text);
}

static bool check_headers(struct exchange *x, const char *method) {
    const struct access *access = x->http->settings.access;
    struct call *call = &x->call;
    if (header_bytes(x) > MAX_HEADER_BYTES)
        return call_refuse(call, HTTP_HEADERS_TOO_LARGE,
                           "the headers are larger than %s; clear the cookies for this host",
                           units_size(MAX_HEADER_BYTES).text);
    if (!access_allows_host(access, header(x, "Host"), is_from_browser(x)))
        return call_refuse(call, HTTP_FORBIDDEN,
                           "this server has no API key, and does not know the host name %.200s; "
                           "allow it with --allow-host, or set --api-key",
                           header(x, "Host"));
    const unsigned hidden = x->route ? x->route->traits & x->http->settings.hidden_routes : 0;
    if (!x->route || hidden & ROUTE_PAGE)
        return call_refuse(call, HTTP_NOT_FOUND, "there is nothing at %.200s", call->path);
    if (hidden)
        return call_refuse(call, HTTP_NOT_SUPPORTED, "this server was started with --no-slots");
    const bool takes_body = x->route->traits & ROUTE_POST,
               is_query = strcmp(method, "OPTIONS") == 0;
    if ((takes_body || is_query) && is_from_foreign_page(x))
        return call_refuse(call, HTTP_FORBIDDEN,
                           "pages from %.200s are not allowed (--cors-origins)",
                           header(x, "Origin"));
    if (is_query) {
        call->status = HTTP_NO_CONTENT;
        return false;
    }
    if (takes_body ? strcmp(method, "POST") != 0
                   : strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return call_refuse(call, HTTP_WRONG_METHOD, "%.200s takes only %s", call->path,
                           takes_body ? "POST" : "GET");
    call->key_number = access_key_number(access, header(x, "Authorization"));
    if (!call->key_number)
        call->key_number = access_key_number(access, header(x, "X-Api-Key"));
    if (!call->key_number && access_needs_key(access) && !(x->route->traits & ROUTE_PUBLIC))
        return call_refuse(call, HTTP_UNAUTHORISED, "the API key is missing or wrong");
    return route_is_open(x->route, call);
}

static void drop_body(struct exchange *x) {
    x->http->body_bytes -= x->n_charged;
    x->n_charged = 0;
    buffer_free(&x->body);
}

static void take_body(struct exchange *x, const char *bytes, size_t size) {
    set_waiting(x, false);
    x->n_received += size;
    if (!x->call.status && check_size(x, x->n_received)) {
        x->n_charged += size;
        if ((x->http->body_bytes += size) / BODIES_AT_ONCE > x->http->settings.max_body_bytes)
            call_refuse(&x->call, HTTP_UNAVAILABLE,
                        "too many large requests at once; try again soon");
        buffer_append(&x->body, bytes, size);
    }
    if (x->call.status)
        drop_body(x);
}

static bool read_body(struct exchange *x) {
    if (!(x->route->traits & ROUTE_POST))
        return true;
    if (x->body.size > LARGE_BODY_BYTES)
        x->call.large_body_lock = &x->http->large_body_lock;
    if (x->route->traits & ROUTE_SLOTS && x->body.size == 0) /* such actions are in the query */
        return true;
    return call_read_body(&x->call, &x->body);
}

/* A parsed body is large, and may hold up the others, so a call waits for its model without one. */
static bool find_model(struct exchange *x) {
    struct call *call = &x->call;
    const unsigned traits = x->route->traits;
    if (traits & (ROUTE_NO_MODEL | ROUTE_EARLY))
        return true;
    if (!model_choose(call))
        return false;
    if (residency_try_hold(call))
        return true;
    call_drop_body(call);
    const bool may_load =
        traits & ROUTE_LOADS ||
        (!(traits & ROUTE_PUBLIC) && model_may_load(call) && !is_from_foreign_site(x));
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
        x->route->handle(call);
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

static void add_headers(const struct exchange *x, struct MHD_Response *response) {
    const struct call *call = &x->call;
    const struct access *access = x->http->settings.access;
    const bool is_shared = access_allows_origin(access, header(x, "Origin"));
    const bool is_query = call->status == HTTP_NO_CONTENT;
    const char *methods = x->route && x->route->traits & ROUTE_POST ? "POST" : "GET, HEAD";
    const char *const headers[][2] = {
        {"Content-Type", call->content_type},
        {"Cache-Control", "no-store"},
        {"X-Content-Type-Options", "nosniff"},
        {"Content-Security-Policy", page_policy},
        {"X-Accel-Buffering", call->stream ? "no" : NULL},
        {"WWW-Authenticate", call->status == HTTP_UNAUTHORISED ? "Bearer" : NULL},
        {"Retry-After",
         call->status == HTTP_TOO_MANY || call->status == HTTP_UNAVAILABLE ? "1" : NULL},
        {"Allow", is_query || call->status == HTTP_WRONG_METHOD ? methods : NULL},
        {"Vary", access->origins ? "Origin" : NULL},
        {"Access-Control-Allow-Origin", is_shared ? header(x, "Origin") : NULL},
        {"Access-Control-Allow-Methods", is_shared && is_query ? methods : NULL},
        {"Access-Control-Allow-Headers",
         is_shared && is_query ? header(x, "Access-Control-Request-Headers") : NULL},
    };
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        if (headers[i][1])
            MHD_add_response_header(response, headers[i][0], headers[i][1]);
}

/* Before the reply leaves, so that its client finds it in the metrics. */
static void count_reply(struct exchange *x) {
    const struct call *call = &x->call;
    const bool has_left = !call->status || (x->record.work.outcome == OUTCOME_ABANDONED &&
                                            service_client_has_left(call->socket));
    x->record.status = has_left ? HTTP_CLIENT_LEFT : call->status;
    x->record.model = call->model_name;
    reply_counts_add(call->reply_counts, x->route ? x->route->path : "", x->record.status,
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
    add_headers(x, response);
    const enum MHD_Result result = MHD_queue_response(x->connection, call->status, response);
    MHD_destroy_response(response);
    return result;
}

/* Most clients send all of a body before they read, and would see a broken connection in place of
 * an early refusal. So a refused body is read and dropped, unless it is huge or yet to be sent. */
static enum MHD_Result begin(struct exchange *x, const char *path, const char *method) {
    set_waiting(x, false);
    const struct http_settings *settings = &x->http->settings;
    x->call = (struct call){.catalogue = settings->catalogue,
                            .reply_counts = x->http->reply_counts,
                            .path = path,
                            .query = {.model = argument(x, "model"),
                                      .autoload = argument(x, "autoload"),
                                      .fail_on_no_slot = argument(x, "fail_on_no_slot")},
                            .work = &x->record.work,
                            .socket = socket_of(x->connection)};
    request_record_start(&x->record, method, path, x->call.socket);
    x->route = route_find(path);
    x->call.shape_refusal = x->route ? x->route->shape_refusal : NULL;
    const char *length = header(x, "Content-Length");
    const unsigned long long size = length ? strtoull(length, NULL, 10) : 0;
    const bool ok = check_headers(x, method) && check_size(x, size);
    return !ok && (size > MAX_DRAINED_BYTES || header(x, "Expect")) ? respond(x) : MHD_YES;
}

/* The library copies the first Cookie header to split it, and garbles its reply if that does not
 * fit. Nothing here reads cookies, so an empty header goes before the client's. */
static void *on_request_line(void *context, const char *uri, struct MHD_Connection *connection) {
    (void)context, (void)uri;
    MHD_set_connection_value(connection, MHD_HEADER_KIND, "Cookie", "");
    return NULL;
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *bytes, size_t *size, void **state) {
    (void)version;
    struct exchange *x = *state;
    if (!x) {
        *state = x = malloc(sizeof *x);
        if (!x)
            return MHD_NO;
        *x = (struct exchange){.http = context, .connection = connection};
        x->http->n_exchanges++;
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
    const struct http_settings *settings = &x->http->settings;
    if (!settings->log || (x->route && x->route->traits & ROUTE_POLLED && !settings->logs_polls))
        return;
    struct buffer line = {0};
    request_record_describe(&x->record, &line);
    settings->log(buffer_text(&line));
    buffer_free(&line);
}

static void on_end(void *context, struct MHD_Connection *connection, void **state,
                   enum MHD_RequestTerminationCode reason) {
    (void)context, (void)reason;
    struct exchange *x = *state;
    if (!x) { /* the library has refused the request by itself */
        drain(socket_of(connection));
        return;
    }
    end_work(x);
    if (!x->record.status)
        count_reply(x);
    log_request(x);
    drop_body(x);
    buffer_free(&x->call.content);
    x->http->n_exchanges--;
    free(x);
    *state = NULL;
}

static _Thread_local struct error *first_complaint;

/* Only the starting thread keeps any, since later ones may quote what a client has sent. */
__attribute__((format(printf, 2, 0))) static void on_complaint(void *context, const char *format,
                                                               va_list arguments) {
    (void)context;
    if (first_complaint)
        vsnprintf(first_complaint->message, sizeof first_complaint->message, format, arguments);
    first_complaint = NULL;
}

static bool start_daemon(struct http *http, int socket, struct error *err) {
    const struct tls *tls = http->settings.tls;
    struct MHD_OptionItem secure[] = {
        {tls ? MHD_OPTION_HTTPS_MEM_KEY : MHD_OPTION_END, 0, tls ? tls->key.data : NULL},
        {MHD_OPTION_HTTPS_MEM_CERT, 0, tls ? tls->certificate.data : NULL},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, (char *)"NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END, 0, NULL}};
    if (tls && MHD_is_feature_supported(MHD_FEATURE_TLS) != MHD_YES)
        return fail(
            err, "this system's libmicrohttpd was built without TLS; put a reverse proxy in front");
    struct error complaint = {""};
    first_complaint = &complaint;
    http->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
            (tls ? MHD_USE_TLS | MHD_USE_ERROR_LOG : 0),
        0, NULL, NULL, on_request, http, MHD_OPTION_EXTERNAL_LOGGER, on_complaint, NULL,
        MHD_OPTION_LISTEN_SOCKET, socket, MHD_OPTION_NOTIFY_COMPLETED, on_end, NULL,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, http, MHD_OPTION_URI_LOG_CALLBACK,
        on_request_line, NULL, MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
        MHD_OPTION_CONNECTION_LIMIT, http->settings.max_connections, MHD_OPTION_THREAD_STACK_SIZE,
        (size_t)8 << 20, MHD_OPTION_ARRAY, secure, MHD_OPTION_END);
    first_complaint = NULL;
    if (http->daemon)
        return true;
    return tls && *complaint.message
               ? tls_explain(tls, complaint.message, err)
               : fail(err,
                      "cannot start the HTTP server; the system may be out of memory or threads");
}

struct http *http_start(int socket, const struct http_settings *settings, struct error *err) {
    struct http *http = malloc(sizeof *http);
    if (!http) {
        error_set(err, "out of memory");
        return NULL;
    }
    *http = (struct http){.settings = *settings,
                          .idle_watch = idle_watch_new(settings->idle_timeout_s, err),
                          .reply_counts = reply_counts_new(),
                          .large_body_lock = PTHREAD_MUTEX_INITIALIZER};
    if (http->idle_watch && (http->reply_counts || fail_no_memory(err)) &&
        start_daemon(http, socket, err))
        return http;
    http_stop(http);
    return NULL;
}

void http_stop(struct http *http) {
    if (!http)
        return;
    const double deadline = clock_seconds() + FAREWELL_S;
    while (http->n_exchanges > 0 && clock_seconds() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    if (http->daemon)
        MHD_stop_daemon(http->daemon);
    idle_watch_free(http->idle_watch);
    reply_counts_free(http->reply_counts);
    free(http);
}
