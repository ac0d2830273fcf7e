/* The requests by which workers copy strips from each other's caches. As in encoding.h. They bear
 * no lease, and belong to their connection. */
#pragma once

#include "proto/encoding.h"

/* One that a worker is to give to a peer, or to take from it. */
struct listed_strip {
    uint32_t peer, bytes;
    struct hash hash;
};

void encode_take_stock(struct message *message, const struct buffer *hashes);
/* Both are of struct listed_strip, and a pair's two ends list their strips in the same order. */
void encode_copy_strips(struct message *message, const struct buffer *given,
                        const struct buffer *taken);
void encode_query_copy(struct message *message);

/* `is_held` has a byte for each hash. */
void encode_stock(struct message *message, uint64_t room_bytes, const struct buffer *is_held);
void encode_copied(struct message *message, uint64_t taken_bytes, bool is_taking);

const struct hash *decode_stock_hashes(struct message *message, size_t *count, struct error *err);
const struct listed_strip *decode_listed_strips(struct message *message, bool are_taken,
                                                size_t *count, struct error *err);
struct frame decode_stock(struct message *message);
