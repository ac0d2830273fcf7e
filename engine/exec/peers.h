/* The other nodes of a plan, as a device reaches them over direct links. A peer is known by its
 * place in the plan. A link carries whole messages, in order, until it goes down. */
#pragma once

#include <stdint.h>

#include "engine/base/buffer.h"

enum { MAX_PEERS = 1024 };

enum arrival { ARRIVED, NOT_YET, LINK_IS_DOWN };

struct peers;

/* None of them waits. A peer that was never linked counts as down. */
struct peers_ops {
    void (*free)(struct peers *peers);
    /* Copies the message. True does not mean that it will arrive. */
    bool (*send)(struct peers *peers, uint32_t peer, const void *bytes, size_t size);
    /* Puts the oldest message in the place of `message`. Those that came before a link went down
     * are still given. */
    enum arrival (*receive)(struct peers *peers, uint32_t peer, struct buffer *message);
    /* Appends some `struct pollfd`, of which one turns ready when a receive from any of the
     * `awaited` is worth trying again. */
    void (*watch)(struct peers *peers, const uint32_t *awaited, size_t n_awaited,
                  struct buffer *descriptors);
};

/* The first member of each implementation's own state. */
struct peers {
    const struct peers_ops *ops;
    uint64_t step_bytes; /* that steps have sent, since their thread last took this count */
};
