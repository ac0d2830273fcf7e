/* Finds out over plain TCP what listens at an address. ZeroMQ cannot say: to it, an absent worker,
 * a web server and a worker that wants a key are all a connection that never becomes ready. */
#pragma once

#include <stdatomic.h>

#include "proto/endpoint.h"

enum probe_outcome {
    PROBE_PLAIN,   /* ZeroMQ, without a key */
    PROBE_KEYED,   /* ZeroMQ, with CURVE */
    PROBE_ABSENT,  /* nothing, so far; `err` says why */
    PROBE_SILENT,  /* something that may be a frozen worker; `err` says so */
    PROBE_FOREIGN, /* something that will never serve us; `err` says what */
};

struct probe_limits {
    double connect_s, greeting_s;
    const atomic_bool *is_cancelled;
};

enum probe_outcome probe(const struct address *address, const struct probe_limits *limits,
                         struct error *err);
