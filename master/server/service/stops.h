/* Turns an answer's bytes into valid UTF-8 that ends before its first stop string. Text is held
 * back while it may be the start of one. */
#pragma once

#include <jansson.h>

#include "engine/base/buffer.h"

/* Set `stops`, and leave the rest zero. */
struct stop_watch {
    const json_t *stops; /* an array of strings, none of them empty */
    struct buffer bytes; /* of an unfinished character */
    struct buffer held;
    const json_t *found; /* the string that ended the text */
};

/* These append the text that is now certain. */
void stop_watch_add(struct stop_watch *watch, const char *bytes, size_t size, struct buffer *out);
void stop_watch_end(struct stop_watch *watch, struct buffer *out); /* it also frees its memory */
