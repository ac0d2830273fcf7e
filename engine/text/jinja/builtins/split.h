/* Lines, for the filters that work on each. */
#pragma once

#include "engine/text/jinja/value.h"

/* Python's str.splitlines. */
struct list split_lines(struct runtime *rt, struct string string, bool keeps_ends);
