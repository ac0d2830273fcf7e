/* Who may use the server: the holders of its keys, the web pages of some origins, and without keys
 * those who call it by one of its own names. */
#pragma once

#include "engine/base/buffer.h"

/* `{0}` needs no key, and allows no other origin and no other host name. */
struct access {
    struct buffer key_hashes;
    const char *origins;  /* optional: a list with commas, or "*" */
    const char *hosts;    /* optional: a list with commas, in which * stands for any text */
    const char *own_host; /* optional: what it listens on */
    bool is_on_network;   /* and not only on loopback */
};

/* Keys between commas. One in double quotes may hold commas. */
MUST_CHECK bool access_add_key_list(struct access *access, const char *list, struct error *err);
/* A key on each line. A # at a line's start or after a blank starts a comment. There must be a key.
 */
MUST_CHECK bool access_add_key_file(struct access *access, const char *text, struct error *err);
void access_clear(struct access *access);

#define NO_KEY_MESSAGE "there is no key in it, which would leave the server open"

static inline bool access_needs_key(const struct access *access) {
    return access->key_hashes.size > 0;
}

/* 1 + the index of the first key that equals `offered`, or 0. `offered` may be NULL, and may start
 * with "Bearer ". The time that this takes tells nothing of the keys. */
size_t access_key_number(const struct access *access, const char *offered);

bool access_allows_origin(const struct access *access, const char *origin);
/* `host` is a Host header, or NULL. */
bool access_allows_host(const struct access *access, const char *host, bool is_from_browser);
