#include "master/server/http/http.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "master/server/http/exchange.h"
#include "master/server/http/idle_watch.h"
#include "master/server/http/reply_counts.h"

/* The library keeps a request's headers and its reply's in this. */
enum { CONNECTION_BYTES = 128 << 10 };

struct http {
    struct exchanges exchanges;
    struct MHD_Daemon *daemon;
    struct idle_watch *idle_watch;
};

static void on_connection(void *context, struct MHD_Connection *connection, void **watched,
                          enum MHD_ConnectionNotificationCode event) {
    const struct http *http = context;
    if (event == MHD_CONNECTION_NOTIFY_STARTED)
        *watched = idle_watch_add(http->idle_watch, connection_socket(connection));
    else
        idle_watch_remove(*watched);
}

/* The library copies the first Cookie header to split it, and garbles its reply if that does not
 * fit. Nothing here reads cookies, so an empty header goes before the client's. */
static void *on_request_line(void *context, const char *uri, struct MHD_Connection *connection) {
    (void)context, (void)uri;
    MHD_set_connection_value(connection, MHD_HEADER_KIND, "Cookie", "");
    return NULL;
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
    const struct tls *tls = http->exchanges.settings.tls;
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
        0, NULL, NULL, exchange_advance, &http->exchanges, MHD_OPTION_EXTERNAL_LOGGER, on_complaint,
        NULL, MHD_OPTION_LISTEN_SOCKET, socket, MHD_OPTION_NOTIFY_COMPLETED, exchange_end, NULL,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, http, MHD_OPTION_URI_LOG_CALLBACK,
        on_request_line, NULL, MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
        MHD_OPTION_CONNECTION_LIMIT, http->exchanges.settings.max_connections,
        MHD_OPTION_THREAD_STACK_SIZE, (size_t)8 << 20, MHD_OPTION_ARRAY, secure, MHD_OPTION_END);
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
    *http = (struct http){.exchanges = {.settings = *settings,
                                        .reply_counts = reply_counts_new(),
                                        .large_body_lock = PTHREAD_MUTEX_INITIALIZER},
                          .idle_watch = idle_watch_new(settings->idle_timeout_s, err)};
    if (http->idle_watch && (http->exchanges.reply_counts || fail_no_memory(err)) &&
        start_daemon(http, socket, err))
        return http;
    http_stop(http);
    return NULL;
}

void http_stop(struct http *http) {
    if (!http)
        return;
    const double deadline = clock_seconds() + FAREWELL_S;
    while (http->exchanges.count > 0 && clock_seconds() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    if (http->daemon)
        MHD_stop_daemon(http->daemon);
    idle_watch_free(http->idle_watch);
    reply_counts_free(http->exchanges.reply_counts);
    free(http);
}
