/* The server's key and certificate, and what may be wrong with them. */
#pragma once

#include "engine/base/buffer.h"

/* `{0}` is an empty one. */
struct tls {
    const char *key_path, *certificate_path; /* for messages */
    struct buffer key, certificate;
};

/* Refuses the mistakes that show without decoding, which the library would not tell apart. */
MUST_CHECK bool tls_check(const struct tls *tls, struct error *err);
/* Fails with what the library has said of them. */
MUST_CHECK bool tls_explain(const struct tls *tls, const char *complaint, struct error *err);
void tls_clear(struct tls *tls);
