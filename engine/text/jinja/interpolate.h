/* Python's two languages of format strings. */
#pragma once

#include "engine/text/jinja/builtin.h"

/* `format % values` */
struct value interpolate_percent(struct runtime *rt, struct string format, struct value values);

/* `format.format(arguments)` */
struct value interpolate_braces(struct runtime *rt, struct string format,
                                const struct arguments *arguments);
