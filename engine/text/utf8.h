/* UTF-8. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/buffer.h"

enum { UTF8_REPLACEMENT = 0xFFFD };

/* Decodes the character at the start of `text` and returns its length in bytes, or 0 if no whole,
 * valid character starts there. */
size_t utf8_decode(const char *text, size_t size, uint32_t *code_point);

void utf8_append(struct buffer *out, uint32_t code_point);

/* Appends `text` with U+FFFD for each byte that is not part of a valid character. */
void utf8_append_valid(struct buffer *out, const char *text, size_t size);

/* The length of `text` without the unfinished character at its end, if there is one. */
size_t utf8_complete_size(const char *text, size_t size);

/* The characters that start in `text`, which may hold parts of them at both ends. */
size_t utf8_count(const char *text, size_t size);
