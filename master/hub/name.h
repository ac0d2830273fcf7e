/* A model's name on the hub, as a user writes it. */
#pragma once

#include "engine/base/error.h"

/* Both hold only letters, digits, "-", "_" and ".", so they are safe in a URL and in a path. */
struct hub_name {
    char repository[200]; /* "OWNER/NAME" */
    char quant[200];      /* a type or a file's name; may be empty */
};

/* Takes "OWNER/NAME[:QUANT]", also with the address of the hub's web site in front. */
MUST_CHECK bool hub_name_parse(struct hub_name *name, const char *text, struct error *err);
