/* Strips on their way from this worker's cache to its peers', and from theirs to this one's. One
 * thread at a time, and nothing here waits for a peer. */
#pragma once

#include "engine/exec/peers.h"
#include "proto/encoding_copies.h"
#include "worker/strip_cache.h"

/* Set the first two, and leave the rest zero. */
struct strip_flows {
    const struct strip_cache *cache;
    struct timespec spared_since; /* as strip_cache_put takes it */
    struct buffer partners, message, awaited;
    uint64_t given_bytes, taken_bytes;
};

void flows_clear(struct strip_flows *flows);

MUST_CHECK bool flows_add(struct strip_flows *flows, const struct listed_strip *strips,
                          size_t count, bool are_taken, struct error *err);

/* Moves at most one strip each way for each peer. Returns whether anything happened. */
bool flows_advance(struct strip_flows *flows, struct peers *peers);
/* After nothing has: appends some `struct pollfd` to wait on. */
void flows_watch(struct strip_flows *flows, struct peers *peers, struct buffer *descriptors);

bool flows_are_taking(const struct strip_flows *flows);
