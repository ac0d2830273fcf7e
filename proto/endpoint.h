/* Where workers are: lists of them as people write them, and the addresses behind a name. */
#pragma once

#include <stdint.h>
#include <sys/socket.h>

#include "engine/base/buffer.h"

struct endpoint {
    char host[256]; /* a name or an address, without brackets */
    uint16_t port;
    bool is_bare; /* it was written as a host alone */
};

/* Appends a `struct endpoint` for each item of a list like "a:1, tcp://b [::1]:2". */
MUST_CHECK bool endpoint_parse_list(const char *list, struct buffer *endpoints, struct error *err);
MUST_CHECK bool endpoint_parse(const char *text, struct endpoint *endpoint, struct error *err);

/* `endpoint_name(e).text` is "host:port" or "[::1]:port", until the end of the expression. */
struct endpoint_text {
    char text[280];
};
struct endpoint_text endpoint_name(const struct endpoint *endpoint);

struct address {
    struct sockaddr_storage socket;
    socklen_t size;
};

/* IPv4 comes first. */
struct addresses {
    struct address items[8];
    size_t count;
    bool may_resolve_later; /* after a failure: it was the name service that did not answer */
};

MUST_CHECK bool endpoint_resolve(const struct endpoint *endpoint, double timeout_s,
                                 struct addresses *addresses, struct error *err);

/* "tcp://address:port", as ZeroMQ takes it. */
struct endpoint_text address_url(const struct address *address);
/* The reverse. It takes no name, so it never waits. */
MUST_CHECK bool address_parse(const char *text, struct address *address, struct error *err);
uint16_t address_port(const struct address *address);
struct address address_with_port(const struct address *address, uint16_t port);
bool address_is_ipv6(const struct address *address);
bool address_is_loopback(const struct address *address);
