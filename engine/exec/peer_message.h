/* The messages of steps on a direct link: a head, and then floats, which may be narrow. */
#pragma once

#include "engine/exec/peers.h"

struct peer_head {
    uint64_t tag;   /* of the sender's step */
    uint32_t round; /* counts the step's exchanges from 1; 0 for its output */
    uint32_t is_giving_up;
};

/* Replaces what `message` held. */
void peer_message_fill(struct buffer *message, struct peer_head head, const float *values,
                       size_t n_values, bool is_narrow);
/* False if the link is down. `peers` may be NULL, as here and below, if there are none. */
bool peer_message_send(struct peers *peers, uint32_t peer, const struct buffer *message);

/* Skips what earlier steps have left. If the peer has given the step up, or has sent something
 * else, the link is as good as down for it. */
enum arrival peer_message_receive(struct peers *peers, uint32_t peer, struct peer_head awaited,
                                  struct buffer *message);

static inline const void *peer_message_values(const struct buffer *message) {
    return message->data + sizeof(struct peer_head);
}

static inline size_t peer_message_value_bytes(const struct buffer *message) {
    return message->size - sizeof(struct peer_head);
}
