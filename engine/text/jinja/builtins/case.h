/* Letter case, for the filters that ignore it. */
#pragma once

#include "engine/text/jinja/value.h"

/* A string in lower case; any other value as it is. */
struct value case_ignored(struct runtime *rt, struct value value);
