/* Messages typed at a terminal, with line editing and history. It draws on stderr. */
#pragma once

#include "engine/base/buffer.h"

struct line_editor;

struct line_editor *line_editor_new(struct error *err);
void line_editor_free(struct line_editor *editor);

/* Replaces `message` with the next one, as UTF-8. It has several lines if they were pasted, or end
 * in a backslash. Returns false at the end of input, and when an interrupt is pending. */
MUST_CHECK bool line_editor_read(struct line_editor *editor, struct buffer *message);
