#include "master/server/http/head.h"

#include <string.h>

#include "engine/base/units.h"
#include "kernels/numbers.h"
#include "master/server/http/routes.h"

/* Cookies are by host, not by port, so other apps' come here too. */
enum { MAX_HEADER_BYTES = 60 << 10 };

static const char page_policy[] = "default-src 'none'; script-src 'self'; style-src 'self'; "
                                  "img-src 'self'; connect-src 'self'; base-uri 'none'; "
                                  "form-action 'none'; frame-ancestors 'none'";

const char *head_field(const struct head *head, const char *name) {
    return MHD_lookup_connection_value(head->connection, MHD_HEADER_KIND, name);
}

/* A page from anywhere can post here without asking, even if it may not read the reply. */
static bool is_from_foreign_page(const struct head *head) {
    const char *origin = head_field(head, "Origin"), *site = head_field(head, "Sec-Fetch-Site");
    if (!origin || access_allows_origin(head->settings->access, origin))
        return false;
    if (site)
        return strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0;
    const char *host = head_field(head, "Host"), *authority = strstr(origin, "://");
    if (!authority || (head->settings->tls && strncmp(origin, "http:", strlen("http:")) == 0))
        return true;
    return strncmp(origin, "http", 4) == 0 && (!host || strcmp(authority + 3, host) != 0);
}

/* An image on such a page makes a GET without an Origin, which must not load and unload models. */
bool head_is_from_foreign_site(const struct head *head) {
    const char *site = head_field(head, "Sec-Fetch-Site");
    if (head_field(head, "Origin"))
        return is_from_foreign_page(head);
    return site && strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0;
}

/* A page cannot take Origin off a request that has a body. */
static bool is_from_browser(const struct head *head) {
    const char *agent = head_field(head, "User-Agent");
    return head_field(head, "Origin") ||
           (agent && strncmp(agent, "Mozilla/", strlen("Mozilla/")) == 0);
}

static size_t header_bytes(const struct head *head) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(head->connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE);
    return info ? info->header_size : 0;
}

bool head_check(const struct head *head, const char *method, struct call *call) {
    const struct access *access = head->settings->access;
    if (header_bytes(head) > MAX_HEADER_BYTES)
        return call_refuse(call, HTTP_HEADERS_TOO_LARGE,
                           "the headers are larger than %s; clear the cookies for this host",
                           units_size(MAX_HEADER_BYTES).text);
    if (!access_allows_host(access, head_field(head, "Host"), is_from_browser(head)))
        return call_refuse(call, HTTP_FORBIDDEN,
                           "this server has no API key, and does not know the host name %.200s; "
                           "allow it with --allow-host, or set --api-key",
                           head_field(head, "Host"));
    const unsigned hidden = head->route ? head->route->traits & head->settings->hidden_routes : 0;
    if (!head->route || hidden & ROUTE_PAGE)
        return call_refuse(call, HTTP_NOT_FOUND, "there is nothing at %.200s", call->path);
    if (hidden)
        return call_refuse(call, HTTP_NOT_SUPPORTED, "this server was started with --no-slots");
    const bool takes_body = head->route->traits & ROUTE_POST,
               is_query = strcmp(method, "OPTIONS") == 0;
    if ((takes_body || is_query) && is_from_foreign_page(head))
        return call_refuse(call, HTTP_FORBIDDEN,
                           "pages from %.200s are not allowed (--cors-origins)",
                           head_field(head, "Origin"));
    if (is_query) {
        call->status = HTTP_NO_CONTENT;
        return false;
    }
    if (takes_body ? strcmp(method, "POST") != 0
                   : strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return call_refuse(call, HTTP_WRONG_METHOD, "%.200s takes only %s", call->path,
                           takes_body ? "POST" : "GET");
    call->key_number = access_key_number(access, head_field(head, "Authorization"));
    if (!call->key_number)
        call->key_number = access_key_number(access, head_field(head, "X-Api-Key"));
    if (!call->key_number && access_needs_key(access) && !(head->route->traits & ROUTE_PUBLIC))
        return call_refuse(call, HTTP_UNAUTHORISED, "the API key is missing or wrong");
    return route_is_open(head->route, call);
}

void head_add_reply_fields(const struct head *head, const struct call *call,
                           struct MHD_Response *response) {
    const struct access *access = head->settings->access;
    const bool is_shared = access_allows_origin(access, head_field(head, "Origin"));
    const bool is_query = call->status == HTTP_NO_CONTENT;
    const char *methods = head->route && head->route->traits & ROUTE_POST ? "POST" : "GET, HEAD";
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
        {"Access-Control-Allow-Origin", is_shared ? head_field(head, "Origin") : NULL},
        {"Access-Control-Allow-Methods", is_shared && is_query ? methods : NULL},
        {"Access-Control-Allow-Headers",
         is_shared && is_query ? head_field(head, "Access-Control-Request-Headers") : NULL},
    };
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        if (headers[i][1])
            MHD_add_response_header(response, headers[i][0], headers[i][1]);
}
