/* A lease's latest replies, kept for a master whose connection was reset before they reached it.
 * `{0}` holds none. */
#pragma once

#include "proto/message.h"

/* It holds all that a master within its credit can be waiting for, but for exported blocks. The
 * master can ask for those again, or do without. */
struct replies {
    struct kept_reply {
        uint64_t number;
        struct message message;
    } ring[CREDIT_REQUESTS];
    /* The numbers of the latest, which alone are large. One may be of a recall. */
    uint64_t results[DEVICE_MAX_STEPS + 1];
    size_t n_results;
};

void replies_keep(struct replies *replies, uint64_t number, struct message *reply);
/* Fills the empty `reply`, with a refusal if that one is no longer kept. */
void replies_repeat(struct replies *replies, uint64_t number, struct message *reply);
void replies_clear(struct replies *replies);
