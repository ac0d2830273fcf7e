/* What a master remembers from run to run: small files in its cache, found by a kind and a key.
 * One can always be worked out again, so one that is damaged or cannot be written is just
 * absent. The kind names a folder, and carries the format's version. */
#pragma once

#include "engine/base/buffer.h"

/* Appends its bytes, if there is one. */
bool cache_file_read(const char *kind, const struct buffer *key, struct buffer *content);
/* Fills `out`, if there is one of that size. */
bool cache_file_recall(const char *kind, const struct buffer *key, void *out, size_t size);

/* Also removes the files of that kind that have long gone unused. */
void cache_file_write(const char *kind, const struct buffer *key, const void *bytes, size_t size);
