/* The socket that the server listens on. */
#pragma once

#include "proto/endpoint.h"

struct port {
    int socket;
    struct endpoint endpoint; /* with the number that it got */
    bool is_loopback;
};

/* The number 0 stands for any free one. */
MUST_CHECK bool port_open(struct port *port, const char *host, uint16_t number, struct error *err);

/* How many of the `wanted` connections this process can have open, once its limit is raised. */
unsigned port_connection_limit(unsigned wanted);
