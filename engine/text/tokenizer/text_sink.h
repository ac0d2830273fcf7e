/* How each stage of encoding hands its pieces to the next. */
#pragma once

#include <stddef.h>

#include "engine/base/error.h"

/* Gets the pieces in order, none of them empty. Failing stops the stage that called it. */
typedef bool text_sink(void *context, const char *text, size_t size, struct error *err);
