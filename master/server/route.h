/* What answers at a path. */
#pragma once

#include "master/server/call.h"

enum route_trait {
    ROUTE_POST = 1 << 0,   /* it takes a JSON body; any other is for GET and HEAD */
    ROUTE_PUBLIC = 1 << 1, /* it needs no key */
    ROUTE_EARLY = 1 << 2,  /* it answers while the model loads */
    ROUTE_PAGE = 1 << 3,   /* it is a file of the web page */
};

/* A table of them ends with `{0}`. */
struct route {
    const char *path; /* one that ends in a slash stands for all that is under it */
    call_handler *handle;
    unsigned traits;
    refusal_shaper *shape_refusal; /* optional, for an API whose errors are not OpenAI's */
};
