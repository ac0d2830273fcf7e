/* What is at each path. */
#pragma once

#include "master/server/route.h"

const struct route *route_find(const char *path); /* or NULL */

/* Refuses the call if it is too early for it. */
bool route_is_open(const struct route *route, struct call *call);
