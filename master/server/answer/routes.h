/* The routes at which a model answers. */
#pragma once

#include "master/server/route.h"

extern const struct route answer_routes[];
