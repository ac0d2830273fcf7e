/* What a request's headers allow it, and the headers of its reply. */
#pragma once

#include <microhttpd.h>

#include "master/server/http/http.h"

/* All of a request that comes before its body. */
struct head {
    const struct http_settings *settings;
    struct MHD_Connection *connection;
    const struct route *route; /* NULL if its path has none */
};

const char *head_field(const struct head *head, const char *name); /* or NULL */

/* Sets the call's `key_number`. False if it has replied: with a refusal, or to OPTIONS. */
MUST_CHECK bool head_check(const struct head *head, const char *method, struct call *call);

bool head_is_from_foreign_site(const struct head *head);

void head_add_reply_fields(const struct head *head, const struct call *call,
                           struct MHD_Response *response);
