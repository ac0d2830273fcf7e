/* Text files as editors save them. */
#pragma once

#include "engine/base/buffer.h"

/* Appends the text as UTF-8, with LF line ends and no byte-order mark. A mark at its start decides
 * the encoding. Without one it is `encoding`, or UTF-8 if that is NULL. */
MUST_CHECK bool encoding_decode(const char *bytes, size_t size, const char *encoding,
                                struct buffer *out, struct error *err);
