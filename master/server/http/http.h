/* HTTP, on libmicrohttpd. Each connection has a thread, so that no request's parsing, template or
 * slow reader holds up another's stream. */
#pragma once

#include "master/server/http/access.h"
#include "master/server/http/tls.h"
#include "master/server/route.h"

/* What these point to is borrowed. */
struct http_settings {
    struct catalogue *catalogue;
    const struct access *access;
    const struct tls *tls; /* optional */
    size_t max_body_bytes;
    unsigned max_connections, idle_timeout_s;
    unsigned hidden_routes;        /* those with any of these traits */
    void (*log)(const char *line); /* optional: gets one for each request */
    bool logs_polls;
};

struct http;

/* It takes the listening socket over. */
struct http *http_start(int socket, const struct http_settings *settings, struct error *err);
/* The models have stopped, or never ran. Replies under way get a moment to leave. */
void http_stop(struct http *http);
