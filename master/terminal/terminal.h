/* What `shoal` tells the user on stderr. Colour and bars appear only on a terminal. */
#pragma once

#include <stdint.h>

#include "engine/base/error.h"

enum terminal_style { STYLE_PLAIN, STYLE_DIM, STYLE_BOLD, STYLE_WARNING, STYLE_ERROR };

/* Each prints one line, in place of a progress bar if one is showing. */
void terminal_line(enum terminal_style style, const char *format, ...) PRINTF_LIKE(2);
#define terminal_notice(...) terminal_line(STYLE_PLAIN, __VA_ARGS__)
#define terminal_warning(...) terminal_line(STYLE_WARNING, "warning: " __VA_ARGS__)

/* A line that starts with the time. */
void terminal_event(const char *line);

/* From now on every line is also appended to this file, after its time. A new file is its owner's
 * alone. Call it before there are threads. */
MUST_CHECK bool terminal_copy_to(const char *path, struct error *err);

/* Whether a file descriptor is a terminal that takes escape sequences. */
bool terminal_is_capable(int descriptor);

/* A bar for a transfer, or a prompt. Set the first two, and leave the rest zero. */
struct progress {
    const char *label;
    bool counts_tokens; /* and not bytes */
    double started_at, drawn_at;
    uint64_t first; /* a resumed transfer's rate counts from here */
};

/* Cheap enough to call for every chunk. A `total` of 0 means that it is not known. */
void progress_update(struct progress *progress, uint64_t done, uint64_t total);
void progress_end(struct progress *progress); /* erases the bar, which can then be used again */
