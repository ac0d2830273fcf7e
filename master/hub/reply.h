/* The head of an HTTP reply, and what it means for the user. `{0}` is an empty one. */
#pragma once

#include <stdint.h>

#include "master/hub/settings.h"

struct reply {
    long status;         /* 0 until one arrives */
    uint64_t first_byte; /* where in the file the body starts */
    long wait_s;         /* that it asks for before the next request; 0 if it does not say */
    struct buffer location, next_page;
    struct buffer error_code, error_message; /* the hub's own */
};

void reply_read_line(struct reply *reply, const char *line, size_t size);
void reply_clear(struct reply *reply);

bool reply_is_success(const struct reply *reply);

/* Says why the server at `origin` gave no success, and what to do. */
void reply_explain(const struct reply *reply, const struct origin *origin,
                   const struct hub_settings *settings, struct error *err);
