/* Shows whether a template writes all of a conversation. Templates trim, quote and reorder, so the
 * text itself cannot be looked for. Instead a copy of the conversation gets a tracer, a long number
 * of its own, in each message, name, call and tool, and these are looked for in the copy's prompt.
 */
#pragma once

#include <jansson.h>

#include "engine/base/buffer.h"

/* `chat` is an object with "messages" and perhaps "tools". `tracers` starts empty, and the caller
 * frees it. Thinking is traced only if the last message `continues`, and only there. `starts_open`
 * is as in thinking.h. */
MUST_CHECK bool tracers_add(struct buffer *tracers, json_t *chat, bool continues, bool starts_open,
                            struct error *err);

/* The error says what the prompt lacks. */
MUST_CHECK bool tracers_find(struct buffer *tracers, const struct buffer *prompt,
                             struct error *err);
