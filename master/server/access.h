/* Who may use the server: the holders of its keys, and the web pages of some origins. */
#pragma once

#include "engine/base/buffer.h"

/* `{0}` needs no key, and allows no other origin. */
struct access {
    struct buffer key_hashes;
    const char *origins; /* optional: a list with commas, or "*" */
};

/* Adds the keys in a text, which are parted by any of the `separators`. There must be one. */
MUST_CHECK bool access_add_keys(struct access *access, const char *text, const char *separators,
                                struct error *err);
void access_clear(struct access *access);

static inline bool access_needs_key(const struct access *access) {
    return access->key_hashes.size > 0;
}

/* 1 + the index of the first key that equals `offered`, or 0. `offered` may be NULL, and may start
 * with "Bearer ". The time that this takes tells nothing of the keys. */
size_t access_key_number(const struct access *access, const char *offered);
bool access_allows_origin(const struct access *access, const char *origin);
