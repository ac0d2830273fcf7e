/* JSON for other programs. */
#pragma once

#include <jansson.h>

#include "engine/base/error.h"

/* Writes the value to stdout, and takes it over. NULL is a lack of memory. */
MUST_CHECK bool json_output_print(json_t *value, struct error *err);
