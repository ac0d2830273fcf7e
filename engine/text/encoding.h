/* Text files as editors save them, to UTF-8 with LF line ends and no byte-order mark.
 *
 * A mark at the start decides the encoding. Without one it is the named one, or UTF-8 if the name
 * is NULL. Nothing is guessed: a byte that does not belong is an error, and so is a NUL. */
#pragma once

#include "engine/base/buffer.h"

MUST_CHECK bool encoding_check_name(const char *name, struct error *err);

struct decoder;

struct decoder *decoder_new(const char *encoding, struct error *err); /* borrows the name */
void decoder_free(struct decoder *decoder);

/* Appends the text of a file's next bytes, in whole characters. The first call needs four bytes,
 * or all that there are. */
MUST_CHECK bool decoder_add(struct decoder *decoder, const char *bytes, size_t size, bool is_last,
                            struct buffer *out, struct error *err);

/* Appends a whole template or file of settings. Those mostly come from a publisher, whatever the
 * user's own files are in, so `encoding` counts only for one that is not UTF-8. */
MUST_CHECK bool encoding_decode(const char *bytes, size_t size, const char *encoding,
                                struct buffer *out, struct error *err);

/* Appends a text from the command line, with its line ends as they are. Here too `encoding` counts
 * only if it is not UTF-8. With `may_be_cut`, UTF-8 may end halfway through a character. */
MUST_CHECK bool encoding_decode_argument(const char *text, const char *encoding, bool may_be_cut,
                                         struct buffer *out, struct error *err);
