#include "master/server/http/port.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "kernels/numbers.h"

enum { RESOLVE_S = 10, OWN_DESCRIPTORS = 512 /* for the workers' connections and the like */ };

static bool listen_at(struct port *port, struct address *address) {
    const int yes = 1, no = 0;
    struct sockaddr *name = (struct sockaddr *)&address->socket;
    port->socket = socket(name->sa_family, SOCK_STREAM, 0);
    if (port->socket < 0)
        return false;
    setsockopt(port->socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (address_is_ipv6(address))
        setsockopt(port->socket, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
    return fcntl(port->socket, F_SETFD, FD_CLOEXEC) == 0 &&
           bind(port->socket, name, address->size) == 0 && listen(port->socket, SOMAXCONN) == 0 &&
           getsockname(port->socket, name, &address->size) == 0;
}

bool port_open(struct port *port, const char *host, uint16_t number, struct error *err) {
    const size_t size = strlen(host),
                 n_brackets = size > 2 && *host == '[' && host[size - 1] == ']';
    *port = (struct port){.socket = -1, .endpoint.port = number};
    snprintf(port->endpoint.host, sizeof port->endpoint.host, "%.*s", (int)(size - 2 * n_brackets),
             host + n_brackets);
    struct addresses addresses;
    if (!endpoint_resolve(&port->endpoint, RESOLVE_S, &addresses, err))
        return fail_within(err, "--host %s", host);
    struct address *address = &addresses.items[0];
    if (!listen_at(port, address)) {
        const int cause = errno;
        if (port->socket >= 0)
            close(port->socket);
        return fail(err, "cannot listen on %s: %s; choose another %s",
                    endpoint_name(&port->endpoint).text, strerror(cause),
                    cause == EADDRINUSE || cause == EACCES ? "--port" : "--host");
    }
    port->is_loopback = address_is_loopback(address);
    port->endpoint.port =
        ntohs(address_is_ipv6(address) ? ((struct sockaddr_in6 *)&address->socket)->sin6_port
                                       : ((struct sockaddr_in *)&address->socket)->sin_port);
    return true;
}

unsigned port_connection_limit(unsigned wanted) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted + OWN_DESCRIPTORS)
        return wanted;
    const struct rlimit raised = {min_size(wanted + OWN_DESCRIPTORS, limit.rlim_max),
                                  limit.rlim_max};
    const size_t n_all = setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
    return (unsigned)min_size(wanted, n_all - min_size(n_all / 2, OWN_DESCRIPTORS));
}
