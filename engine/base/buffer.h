/* A growing run of bytes, for text and for arrays. `{0}` is an empty one.
 *
 * Appending never reports failure: once memory runs out, `failed` is set and later appends do
 * nothing, so a writer checks once, at the end. A NUL always follows the last byte. */
#pragma once

#include <stddef.h>

#include "engine/base/error.h"

struct buffer {
    char *data; /* from malloc; NULL until the first append */
    size_t size, capacity;
    bool failed;
};

/* Adds `size` unset bytes and returns them, or NULL. Earlier pointers into the buffer go stale. */
void *buffer_extend(struct buffer *buffer, size_t size);
void buffer_append(struct buffer *buffer, const void *bytes, size_t size);
void buffer_append_text(struct buffer *buffer, const char *text);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);
void buffer_truncate(struct buffer *buffer, size_t size);
const char *buffer_text(const struct buffer *buffer); /* never NULL */
void buffer_free(struct buffer *buffer);              /* leaves it empty and usable */

/* A buffer as an array of one type. */
#define BUFFER_ITEMS(buffer, type) ((type *)(void *)(buffer)->data)
#define BUFFER_COUNT(buffer, type) ((buffer)->size / sizeof(type))
#define BUFFER_PUSH(buffer, type, ...) buffer_append(buffer, &(type){__VA_ARGS__}, sizeof(type))
