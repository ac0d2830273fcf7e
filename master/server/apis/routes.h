/* The routes of other servers' APIs, which are translations to and from those in ../answer/. */
#pragma once

#include "master/server/route.h"

extern const struct route api_routes[];
