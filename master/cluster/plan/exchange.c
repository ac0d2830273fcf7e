#include "master/cluster/plan/exchange.h"

#include <math.h>

#define MESSAGE_S 12e-6        /* to send one message and to receive one */
#define CIPHER_BYTES_PER_S 6e8 /* likewise */
/* A link's round trip is measured through ZeroMQ's threads, which a direct link does without. */
#define DIRECT_SHARE 0.6

double exchange_processor_seconds(double n_messages, double bytes) {
    return n_messages * MESSAGE_S + bytes / CIPHER_BYTES_PER_S;
}

static double latency_seconds(struct link_speed link) {
    return DIRECT_SHARE * link.round_trip_s / 2;
}

/* A node encrypts one message while the one before is on the wire. */
static double seconds_per_byte(struct link_speed link, size_t n_members) {
    const double wire_s = link.bytes_per_s > 0 ? 1 / link.bytes_per_s : 0;
    const double cipher_s = exchange_processor_seconds(0, 1);
    return fmax(wire_s, cipher_s) + fmin(wire_s, cipher_s) / (double)(n_members - 1);
}

/* Each member sends `bytes` to each other one. */
static double round_seconds(struct link_speed link, size_t n_members, double bytes) {
    return latency_seconds(link) +
           (double)(n_members - 1) * (MESSAGE_S + bytes * seconds_per_byte(link, n_members));
}

double exchange_direct_seconds(struct link_speed link, size_t n_members, double bytes) {
    if (n_members < 2)
        return 0;
    return fmin(round_seconds(link, n_members, bytes),
                2 * round_seconds(link, n_members, bytes / (double)n_members));
}

uint32_t exchange_scatter_bytes(struct link_speed link, size_t n_members) {
    if (n_members < 3)
        return UINT32_MAX;
    const double n = (double)n_members;
    const double saved_s = (n - 1) * (1 - 2 / n) * seconds_per_byte(link, n_members);
    return (uint32_t)fmin(round_seconds(link, n_members, 0) / saved_s, UINT32_MAX);
}
