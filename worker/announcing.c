#include "worker/announcing.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>

#include "worker/log.h"

static void log_published(const char *name) {
    log_line("announced to the LAN as \"%s\"", name);
}

/* Empty for other families. */
static void host_text(const struct sockaddr *socket, char text[INET6_ADDRSTRLEN]) {
    const void *host = socket->sa_family == AF_INET6
                           ? (const void *)&((const struct sockaddr_in6 *)socket)->sin6_addr
                           : (const void *)&((const struct sockaddr_in *)socket)->sin_addr;
    if (!inet_ntop(socket->sa_family, host, text, INET6_ADDRSTRLEN))
        *text = '\0';
}

/* 0 if it is not known. */
static unsigned interface_with(const char *host) {
    struct ifaddrs *list;
    if (getifaddrs(&list) != 0)
        return 0;
    unsigned index = 0;
    for (const struct ifaddrs *item = list; item && !index; item = item->ifa_next) {
        char text[INET6_ADDRSTRLEN] = "";
        if (item->ifa_addr)
            host_text(item->ifa_addr, text);
        if (strcmp(text, host) == 0)
            index = if_nametoindex(item->ifa_name);
    }
    freeifaddrs(list);
    return index;
}

/* A worker on one address names it, since its host's name may resolve to another, and is announced
 * only on that address's network. */
struct dns_sd_publisher *announcing_start(const struct address *address, uint16_t port,
                                          const struct keys *keys, struct error *err) {
    struct dns_sd_service service = {
        .port = port, .family = address->socket.ss_family, .on_published = log_published};
    char host[INET6_ADDRSTRLEN] = "";
    host_text((const struct sockaddr *)&address->socket, host);
    if (strcmp(host, "::") == 0) {
        service.family = AF_UNSPEC;
    } else if (strcmp(host, "0.0.0.0") != 0) {
        memcpy(service.announcement.address, host, sizeof host);
        service.interface = interface_with(host);
    }
    return announcement_sign(&service.announcement, keys, err) ? dns_sd_publish(&service, err)
                                                               : NULL;
}
