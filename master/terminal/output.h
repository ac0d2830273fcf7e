/* Results that go to stdout as they are made. */
#pragma once

#include <stddef.h>

#include "engine/base/error.h"

/* Writes all of `text` now, past stdio's buffer. A reader that has left, as `head` does, is no
 * failure: `*is_closed` is set, so that the command can stop and release its workers. */
MUST_CHECK bool output_write(const char *text, size_t size, bool *is_closed, struct error *err);

/* Where stdout and stderr share a screen, moves past an unfinished line, for a notice. */
void output_break_line(void);
