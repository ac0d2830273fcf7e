/* The master's side of the requests that make workers copy strips. Each worker has a connection of
 * its own for them, so its devices stay free for loading or for steps. One thread at a time. */
#pragma once

#include <stdatomic.h>

#include "master/cluster/link/remote_device.h"

struct copy_worker {
    struct remote_origin origin;
    uint64_t id; /* as in struct device_info */
    double bytes_per_s;

    struct link *link;
    struct message message;   /* a request, and then its reply */
    const Wire__Reply *reply; /* NULL if it was not asked in the latest round, or is out */
    bool is_asked;
    bool is_out; /* it has failed to answer */

    struct buffer given, taken; /* of struct listed_strip, with the workers' indices as peers */
    uint16_t link_port;

    /* For any thread. */
    atomic_bool is_taking;
    _Atomic uint64_t taken_bytes;
};

struct copy_rounds {
    struct copy_worker *workers;
    size_t count;
    double timeout_s;
    const atomic_bool *is_over;
    void *context;
};

void copy_rounds_close(struct copy_rounds *rounds); /* which ends the workers' copies */

/* Asks a worker, in the next round, which of the hashes it has. */
void copy_rounds_ask_stock(struct copy_worker *worker, const struct buffer *hashes);
/* That round, for `n_hashes` at most. A worker's answer stays until the round after. */
void copy_rounds_take_stock(struct copy_rounds *rounds, size_t n_hashes);
/* A byte for each hash; or NULL, without an answer about that many. */
const uint8_t *copy_rounds_stock(struct copy_worker *worker, size_t n_hashes);

/* Links the workers that have strips listed for each other, and starts them. */
void copy_rounds_start(struct copy_rounds *rounds);
/* Renews their counts, and returns whether any is still taking. */
bool copy_rounds_follow(struct copy_rounds *rounds);
