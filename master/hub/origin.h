/* The server that a URL leads to. */
#pragma once

#include "engine/base/buffer.h"

struct origin {
    char text[320]; /* "https://host:443", with no password, path or query: fit for a message */
    bool is_secure;
};

/* Refuses all but http and https. */
MUST_CHECK bool origin_of(const char *url, struct origin *origin, struct error *err);
bool origin_equals(const struct origin *a, const struct origin *b);

/* Replaces `url` by where a Location header in its reply points. */
MUST_CHECK bool origin_follow(struct buffer *url, const char *location, struct error *err);
