/* What is at each path. */
#pragma once

#include "master/server/call.h"

enum route_trait {
    ROUTE_POST = 1 << 0,   /* it takes a JSON body; any other is for GET and HEAD */
    ROUTE_PUBLIC = 1 << 1, /* it needs no key */
    ROUTE_EARLY = 1 << 2,  /* it answers while the model loads */
    ROUTE_PAGE = 1 << 3,   /* it is a file of the web page */
};

struct route {
    const char *path; /* one that ends in a slash stands for all that is under it */
    call_handler *handle;
    unsigned traits;
};

const struct route *route_find(const char *path); /* or NULL */

/* Refuses the call if it is too early for it. */
bool route_is_open(const struct route *route, struct call *call);
