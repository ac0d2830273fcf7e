/* Making JSON, for replies and for the commands' reports. Like Jansson's own constructors, these
 * pass a failure on as NULL. */
#pragma once

#include <jansson.h>

#include "engine/base/buffer.h"

/* Paths and names need not be UTF-8, but JSON must. No text gives null. */
json_t *json_build_bytes(const char *text, size_t size);
json_t *json_build_text(const char *text);

/* These take over both values, and return the first. */
json_t *json_build_append(json_t *array, json_t *item);
json_t *json_build_set(json_t *object, const char *key, json_t *value);

/* Stands for JSON that is already text, which keeps numbers that Jansson cannot hold. Only the
 * second function can write a value that holds one. */
json_t *json_build_verbatim(const char *text, size_t size);
void json_build_dump_verbatim(struct buffer *out, const json_t *value);

/* Appends any value as text, with Jansson's flags. NULL fails the buffer. */
void json_build_dump(struct buffer *out, const json_t *value, size_t flags);
