/* This worker's part in the copies of strips that masters arrange between their workers' caches.
 *
 * A copy belongs to a connection, from its TakeStock until it closes. It has a thread and links of
 * its own, and touches no device, so steps go on meanwhile. These are for the socket thread. */
#pragma once

#include "proto/listener.h"
#include "worker/sources.h"

enum { MAX_COPIES = 8 };

/* Set the first two, and leave the rest zero. */
struct copies {
    struct listener *listener;
    const struct sources *sources;
    struct copy *items[MAX_COPIES];
};

bool copies_claim(const struct copies *copies, const Wire__Request *request,
                  const struct route *route);
/* For a request that they claim. Unless this fails, it will be answered. */
MUST_CHECK bool copies_take(struct copies *copies, const struct route *route,
                            struct message *message, struct error *err);

void copies_prune(struct copies *copies); /* ends those whose connections have closed */
void copies_clear(struct copies *copies);
