/* Keeps a model from thinking where its template has no switch for that, by writing the end of the
 * thinking into the prompt. */
#pragma once

#include "engine/text/chat/chat.h"
#include "engine/text/jinja/jinja.h"

/* The prompt has opened the assistant's turn. */
MUST_CHECK bool thinking_skip(const struct chat_template *chat, const struct chat_request *request,
                              struct jinja_output *prompt, struct error *err);
