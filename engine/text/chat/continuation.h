/* Leaves the assistant's last message open, for the model to go on with it. No template knows how,
 * so the message gets a mark at its end, and the prompt is cut where the mark comes out. */
#pragma once

#include "engine/text/jinja/jinja.h"

/* Whether the last message is the assistant's, and is text without tool calls. */
bool chat_can_continue(const json_t *messages);

/* Empties the last message, and returns what it was with its content as a string, or NULL if memory
 * runs out. */
json_t *chat_take_last(json_t *messages);

MUST_CHECK bool chat_mark_end(json_t *messages, struct error *err);
MUST_CHECK bool chat_cut_at_mark(struct jinja_output *prompt, struct error *err);
