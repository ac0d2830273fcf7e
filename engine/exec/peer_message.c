#include "engine/exec/peer_message.h"

#include <string.h>

#include "kernels/narrow.h"

void peer_message_fill(struct buffer *message, struct peer_head head, const float *values,
                       size_t n_values, bool is_narrow) {
    buffer_truncate(message, 0);
    buffer_append(message, &head, sizeof head);
    if (!is_narrow) {
        buffer_append(message, values, n_values * sizeof *values);
        return;
    }
    void *narrow = buffer_extend(message, n_values * NARROW_BYTES);
    if (narrow)
        narrow_pack(values, n_values, narrow);
}

bool peer_message_send(struct peers *peers, uint32_t peer, const struct buffer *message) {
    if (!peers || message->failed || !peers->ops->send(peers, peer, message->data, message->size))
        return false;
    peers->step_bytes += message->size;
    return true;
}

enum arrival peer_message_receive(struct peers *peers, uint32_t peer, struct peer_head awaited,
                                  struct buffer *message) {
    struct peer_head head;
    do {
        const enum arrival arrival =
            peers ? peers->ops->receive(peers, peer, message) : LINK_IS_DOWN;
        if (arrival != ARRIVED)
            return arrival;
        if (message->size < sizeof head)
            return LINK_IS_DOWN;
        memcpy(&head, message->data, sizeof head);
    } while (head.tag < awaited.tag);
    return memcmp(&head, &awaited, sizeof head) == 0 ? ARRIVED : LINK_IS_DOWN;
}
