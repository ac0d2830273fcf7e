/* A prompt or a system message, from the command line or from a file. */
#pragma once

#include "engine/text/tokenizer/gauge.h"
#include "master/commands/run/options.h"
#include "master/terminal/input.h"

/* `{0}` is one that gives no text. */
struct text_reader {
    struct input input;
    struct buffer text; /* as read so far */
    bool is_file, expands_escapes;
};

/* Reads a file's first piece, so that a wrong file is found before a model is fetched. */
MUST_CHECK bool text_reader_start(struct text_reader *reader, const struct run_options *options,
                                  const struct text_source *source, struct error *err);

/* Reads on while the gauge allows it. Appends the text, with its escapes expanded as the options
 * say, and without a file's last line end. */
MUST_CHECK bool text_reader_finish(struct text_reader *reader, struct gauge *gauge,
                                   struct buffer *out, struct error *err);
void text_reader_clear(struct text_reader *reader);
