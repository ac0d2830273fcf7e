/* What answers at a path.
 *
 * Before a handler runs, the call's model is chosen by the body's "model" or "name", or by ?model=,
 * and loaded. It stays loaded until the reply has ended. A server with one model takes any name. */
#pragma once

#include "master/server/call.h"

enum route_trait {
    ROUTE_POST = 1 << 0,   /* it takes a JSON body; any other is for GET and HEAD */
    ROUTE_PUBLIC = 1 << 1, /* it needs no key */
    ROUTE_EARLY = 1 << 2,  /* it answers while the server starts; it has no model */
    ROUTE_PAGE = 1 << 3,   /* it is a file of the web page */
    ROUTE_NO_MODEL =
        1 << 4, /* none is chosen, so it must not use the call's `served` or `service` */
    ROUTE_NO_WEIGHTS = 1 << 5, /* its model need not be loaded, so it must not use the `service` */
    ROUTE_POLLED = 1 << 6,     /* clients ask it all the time, so only a verbose log has it */
    ROUTE_LOADS = 1 << 7,      /* it loads its model even where others may not */
    ROUTE_SLOTS = 1 << 8,      /* --no-slots takes it away */
};

/* A table of them ends with `{0}`. */
struct route {
    const char *path; /* one that ends in a slash stands for all that is under it */
    call_handler *handle;
    unsigned traits;
    refusal_shaper *shape_refusal; /* optional, for an API whose errors are not OpenAI's */
};
