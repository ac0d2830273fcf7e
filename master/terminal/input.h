/* Reading what the user hands over. A path of "-" is standard input. */
#pragma once

#include "engine/base/buffer.h"

/* Appends the file byte for byte. */
MUST_CHECK bool input_read_bytes(const char *path, struct buffer *out, struct error *err);

/* Appends the file as UTF-8 with LF line ends and no byte-order mark. `encoding` may be NULL. */
MUST_CHECK bool input_read_text(const char *path, const char *encoding, struct buffer *out,
                                struct error *err);

/* Appends the text with \n, \t, \xNN and the like expanded. */
void input_unescape(struct buffer *out, const char *text);
