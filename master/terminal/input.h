/* Reading what the user hands over. A path of "-" is standard input. */
#pragma once

#include <stdio.h>

#include "engine/base/buffer.h"

/* Appends the file byte for byte. */
MUST_CHECK bool input_read_bytes(const char *path, struct buffer *out, struct error *err);

/* Appends a template or a file of settings, as encoding_decode does. `encoding` may be NULL. */
MUST_CHECK bool input_read_text(const char *path, const char *encoding, struct buffer *out,
                                struct error *err);

/* A user's text, which is decoded piece by piece so that a reader can stop when it has seen too
 * much. `{0}` is one that has nothing more. */
struct input {
    const char *path;
    FILE *stream; /* NULL at the end */
    struct decoder *decoder;
    size_t n_bytes;
};

/* `encoding` may be NULL. Close it in any case. */
MUST_CHECK bool input_open(struct input *input, const char *path, const char *encoding,
                           struct error *err);
void input_close(struct input *input);

static inline bool input_has_more(const struct input *input) {
    return input->stream != NULL;
}

/* Appends the next piece, which may be empty. */
MUST_CHECK bool input_read_some(struct input *input, struct buffer *out, struct error *err);

/* Appends all the pieces of a text. */
MUST_CHECK bool input_read_all(const char *path, const char *encoding, struct buffer *out,
                               struct error *err);

/* Appends the text with \n, \t, \xNN and the like expanded. */
void input_unescape(struct buffer *out, const char *text);
