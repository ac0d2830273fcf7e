#include "proto/endpoint.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "engine/base/clock.h"
#include "engine/base/thread.h"
#include "kernels/numbers.h"
#include "proto/protocol.h"

#define SEPARATORS ", \t\r\n"
#define SCHEME "tcp://"
#define DIGITS "0123456789"
#define NAME_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_"

static bool parse_port(const char *text, uint16_t *port, struct error *err) {
    unsigned long number = strtoul(text, NULL, 10);
    if (text[strspn(text, DIGITS)] != '\0' || number < 1 || number > UINT16_MAX)
        return fail(err, "the port must be a number from 1 to %d", UINT16_MAX);
    *port = (uint16_t)number;
    return true;
}

static bool is_ipv6(const char *host) {
    char without_zone[INET6_ADDRSTRLEN + 1];
    snprintf(without_zone, sizeof without_zone, "%.*s", (int)strcspn(host, "%"), host);
    struct in6_addr parsed;
    return inet_pton(AF_INET6, without_zone, &parsed) == 1;
}

static bool check_host(const char *host, struct error *err) {
    if (!*host)
        return fail(err, "the host is missing");
    if (strchr(host, ':'))
        return is_ipv6(host) || fail(err, "this is not an IPv6 address");
    if (!host[strspn(host, DIGITS)])
        return fail(err, "a number alone is not a host");
    return !host[strspn(host, NAME_CHARACTERS)] ||
           fail(err, "a host name has only letters, digits, dots, hyphens and underscores");
}

static bool parse_host_and_port(const char *text, struct endpoint *endpoint, struct error *err) {
    const char *rest = text + (is_ipv6(text) ? strlen(text) : strcspn(text, ":"));
    size_t host_length = (size_t)(rest - text);
    if (*text == '[') {
        rest = strchr(++text, ']');
        if (!rest || (rest[1] && rest[1] != ':'))
            return fail(err, "the brackets must hold the whole address");
        host_length = (size_t)(rest++ - text);
    }
    if (host_length >= sizeof endpoint->host)
        return fail(err, "the host name is too long");
    *endpoint = (struct endpoint){.port = DEFAULT_PORT, .is_bare = !*rest};
    memcpy(endpoint->host, text, host_length);
    return check_host(endpoint->host, err) &&
           (endpoint->is_bare || parse_port(rest + 1, &endpoint->port, err));
}

bool endpoint_parse(const char *text, struct endpoint *endpoint, struct error *err) {
    bool has_scheme = strncasecmp(text, SCHEME, strlen(SCHEME)) == 0;
    if (!has_scheme && strstr(text, "://"))
        return fail(err, "workers are reached over plain TCP, so only " SCHEME " may go in front");
    return parse_host_and_port(has_scheme ? text + strlen(SCHEME) : text, endpoint, err);
}

bool endpoint_parse_list(const char *list, struct buffer *endpoints, struct error *err) {
    for (list += strspn(list, SEPARATORS); *list; list += strspn(list, SEPARATORS)) {
        size_t length = strcspn(list, SEPARATORS);
        struct endpoint_text item;
        snprintf(item.text, sizeof item.text, "%.*s", (int)length, list);
        struct endpoint endpoint;
        if (!endpoint_parse(item.text, &endpoint, err))
            return fail(err, "\"%s\": %s; write HOST, HOST:PORT or [IPv6]:PORT", item.text,
                        err->message);
        buffer_append(endpoints, &endpoint, sizeof endpoint);
        list += length;
    }
    return !endpoints->failed || fail_no_memory(err);
}

struct endpoint_text endpoint_name(const struct endpoint *endpoint) {
    struct endpoint_text name;
    snprintf(name.text, sizeof name.text, strchr(endpoint->host, ':') ? "[%s]:%u" : "%s:%u",
             endpoint->host, endpoint->port);
    return name;
}

/* getaddrinfo has no deadline, so it runs on a thread that may be left behind. */
struct lookup {
    struct endpoint endpoint;
    struct addresses found;
    int status;
    atomic_bool is_left; /* by the thread or by its caller; the second to leave frees it */
};

static void take_family(const struct addrinfo *list, int family, struct addresses *addresses) {
    for (; list && addresses->count < COUNT_OF(addresses->items); list = list->ai_next) {
        if (list->ai_family != family)
            continue;
        struct address *address = &addresses->items[addresses->count++];
        memcpy(&address->socket, list->ai_addr, list->ai_addrlen);
        address->size = list->ai_addrlen;
    }
}

static void *look_up(void *argument) {
    struct lookup *lookup = argument;
    char port[8];
    snprintf(port, sizeof port, "%u", lookup->endpoint.port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *list;
    lookup->status = getaddrinfo(lookup->endpoint.host, port, &hints, &list);
    if (lookup->status == 0) {
        take_family(list, AF_INET, &lookup->found);
        take_family(list, AF_INET6, &lookup->found);
        freeaddrinfo(list);
    }
    if (atomic_exchange(&lookup->is_left, true))
        free(lookup);
    return NULL;
}

/* On failure the lookup belongs to its thread. */
static bool await_lookup(struct lookup *lookup, struct thread *thread, double timeout_s) {
    double deadline = clock_seconds() + timeout_s;
    while (!lookup->is_left && clock_seconds() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
    pthread_detach(thread->id);
    return atomic_exchange(&lookup->is_left, true);
}

bool endpoint_resolve(const struct endpoint *endpoint, double timeout_s,
                      struct addresses *addresses, struct error *err) {
    *addresses = (struct addresses){.may_resolve_later = true};
    struct lookup *lookup = calloc(1, sizeof *lookup);
    if (!lookup)
        return fail_no_memory(err);
    lookup->endpoint = *endpoint;
    struct thread thread;
    if (!thread_start(&thread, look_up, lookup, err)) {
        free(lookup);
        return false;
    }
    if (!await_lookup(lookup, &thread, timeout_s))
        return fail(err, "cannot resolve the name: the name service does not answer");
    int status = lookup->status;
    *addresses = lookup->found;
    addresses->may_resolve_later = status == EAI_AGAIN;
    free(lookup);
    return addresses->count > 0 ||
           fail(err, "cannot resolve the name (%s); check its spelling, or use an IP address",
                gai_strerror(status ? status : EAI_NONAME));
}

struct endpoint_text address_url(const struct address *address) {
    char host[128] = "", port[8] = "";
    getnameinfo((const struct sockaddr *)&address->socket, address->size, host, sizeof host, port,
                sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
    struct endpoint_text url;
    snprintf(url.text, sizeof url.text,
             address_is_ipv6(address) ? SCHEME "[%s]:%s" : SCHEME "%s:%s", host, port);
    return url;
}

bool address_parse(const char *text, struct address *address, struct error *err) {
    struct endpoint endpoint;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST}, *found;
    if (!endpoint_parse(text, &endpoint, err))
        return false;
    if (getaddrinfo(endpoint.host, NULL, &hints, &found) != 0)
        return fail(err, "%s is not an IP address here", endpoint.host);
    *address = (struct address){.size = found->ai_addrlen};
    memcpy(&address->socket, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    *address = address_with_port(address, endpoint.port);
    return true;
}

static size_t port_offset(const struct address *address) {
    return address_is_ipv6(address) ? offsetof(struct sockaddr_in6, sin6_port)
                                    : offsetof(struct sockaddr_in, sin_port);
}

uint16_t address_port(const struct address *address) {
    in_port_t port;
    memcpy(&port, (const char *)&address->socket + port_offset(address), sizeof port);
    return ntohs(port);
}

struct address address_with_port(const struct address *address, uint16_t port) {
    struct address copy = *address;
    memcpy((char *)&copy.socket + port_offset(address), &(in_port_t){htons(port)}, sizeof port);
    return copy;
}

bool address_is_ipv6(const struct address *address) {
    return address->socket.ss_family == AF_INET6;
}

bool address_is_loopback(const struct address *address) {
    if (address_is_ipv6(address))
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)&address->socket)->sin6_addr);
    const struct sockaddr_in *ipv4 = (const struct sockaddr_in *)&address->socket;
    return ntohl(ipv4->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}
