/* Text files as editors save them. */
#pragma once

#include "engine/base/buffer.h"

/* Appends UTF-8, UTF-16, UTF-32 or Windows-1252 text as UTF-8, with LF line ends and no byte-order
 * mark. A character that is cut off at the end is kept as it is. Refuses binary data. */
MUST_CHECK bool encoding_clean(const char *bytes, size_t size, struct buffer *out,
                               struct error *err);
