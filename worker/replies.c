#include "worker/replies.h"

#include "kernels/numbers.h"
#include "proto/encoding.h"

static struct kept_reply *place_of(struct replies *replies, uint64_t number) {
    return &replies->ring[number % CREDIT_REQUESTS];
}

static void forget(struct kept_reply *kept) {
    message_clear(&kept->message);
    kept->number = 0;
}

/* Of the replies with frames, a result has two, and an export has one. */
void replies_keep(struct replies *replies, uint64_t number, struct message *reply) {
    if (reply->n_frames > 2) {
        uint64_t *oldest = &replies->results[replies->n_results++ % COUNT_OF(replies->results)];
        if (place_of(replies, *oldest)->number == *oldest)
            forget(place_of(replies, *oldest));
        *oldest = number;
    }
    struct kept_reply *kept = place_of(replies, number);
    forget(kept);
    kept->number = number;
    if (reply->n_frames == 2)
        encode_transferred(&kept->message, number, &(struct buffer){0});
    else
        message_share(&kept->message, reply);
}

void replies_repeat(struct replies *replies, uint64_t number, struct message *reply) {
    if (place_of(replies, number)->number == number)
        message_share(reply, &place_of(replies, number)->message);
    else
        encode_refusal(reply, number, "that request was answered too long ago to repeat the reply");
}

void replies_clear(struct replies *replies) {
    for (size_t i = 0; i < CREDIT_REQUESTS; i++)
        forget(&replies->ring[i]);
}
