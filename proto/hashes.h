/* The BLAKE2b hashes that name strips and weights. Any thread may use them. */
#pragma once

#include "engine/graph/strips.h"

struct hash hash_of(const void *bytes, size_t size);
bool hash_is_of(const struct hash *hash, const void *bytes, size_t size);

/* The name of a weight, from its shape and its strips. */
struct hash hash_of_weight(const struct weight_shape *shape, const struct weight_content *content);

struct hash_text {
    char text[2 * HASH_BYTES + 1];
};
struct hash_text hash_text(const struct hash *hash); /* in hexadecimal */
