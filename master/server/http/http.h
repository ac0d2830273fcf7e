/* HTTP, on libmicrohttpd. Each connection has a thread, so that no request's parsing, template or
 * slow reader holds up another's stream. */
#pragma once

#include "master/server/call.h"
#include "master/server/http/access.h"

/* What these point to is borrowed. */
struct http_settings {
    const struct served *served;
    struct service *service;
    const struct access *access;
    size_t max_body_bytes;
    unsigned max_connections, idle_timeout_s;
    bool hides_page;
};

struct http;

/* It takes the listening socket over. */
struct http *http_start(int socket, const struct http_settings *settings, struct error *err);
/* The service has stopped, or never ran. Replies under way get a moment to leave. */
void http_stop(struct http *http);
