/* JSON for other programs. Like Jansson's own constructors, these pass a failure on as NULL. */
#pragma once

#include <jansson.h>

#include "engine/base/error.h"

/* Paths and names need not be UTF-8, but JSON must. No text gives null. */
json_t *json_output_bytes(const char *text, size_t size);
json_t *json_output_text(const char *text);

/* Takes over both, and returns the array. */
json_t *json_output_append(json_t *array, json_t *item);

/* Writes the value to stdout, and takes it over. */
MUST_CHECK bool json_output_print(json_t *value, struct error *err);
