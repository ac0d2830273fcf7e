/* The values in calls that are not plain text. They are JSON, or near it: Python's words and single
 * quotes, keys without quotes, and strings between a format's own `quote`, which is optional. */
#pragma once

#include "engine/base/buffer.h"

/* Finds the end of a value. Start from {0}. */
struct literal_scan {
    size_t depth;
    char string; /* the byte that opened the string which it is in, or 0 */
    bool is_escaped, is_raw;
};

/* Takes the last byte of the text, and says whether that closes the value's bracket or string. */
bool literal_scan_last(struct literal_scan *scan, const struct buffer *text, const char *quote);

/* Appends the text as JSON, and returns its one of `enum json_types`. Numbers keep their digits.
 * If the text is no value, this appends nothing and returns 0. */
unsigned literal_to_json(const struct buffer *text, const char *quote, struct buffer *out);

/* The types of the values that may start with this byte, strings apart. */
unsigned literal_types_from(char first);

/* Appends bytes as the inside of a JSON string. */
void literal_escape(struct buffer *out, const char *text, size_t size);
