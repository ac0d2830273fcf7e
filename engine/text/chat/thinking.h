/* A model's thinking, in a prompt and in the assistant's messages.
 *
 * Templates drop the thinking of earlier answers, as their models were trained, by cutting the
 * content at a marker that closes thinking. They cut just as well where an answer only mentions the
 * marker, so such mentions are veiled while the template runs. */
#pragma once

#include "engine/text/answer/form.h"
#include "engine/text/chat/chat.h"
#include "engine/text/jinja/jinja.h"

/* The well-known ones that the template mentions, or else <think> and </think>. */
const struct thinking_markers *thinking_known_markers(const struct chat_template *chat);

/* Keeps a model from thinking where its template has no switch for that, by writing the end of the
 * thinking into the prompt. The prompt has opened the assistant's turn. */
MUST_CHECK bool thinking_skip(const struct chat_template *chat, const struct chat_request *request,
                              struct jinja_output *prompt, struct error *err);

/* Whether the template has left the prompt at the start of the model's thinking. */
bool thinking_is_open(const struct jinja_output *prompt);

/* The thinking with which an assistant's content begins, as offsets that are 0 if there is none. */
struct thinking_span {
    size_t start; /* after the opening marker */
    size_t end;   /* after the closing marker */
};

/* With `starts_open`, the template opens the thinking, so an answer may lack the opening marker. */
struct thinking_span thinking_find(const json_t *message, bool starts_open);

/* False if memory runs out. */
MUST_CHECK bool thinking_veil_mentions(json_t *message, bool starts_open);
void thinking_unveil(struct jinja_output *prompt);

/* Appends the message with all of its thinking, to a prompt that ends where its content belongs. */
MUST_CHECK bool thinking_splice(struct jinja_output *prompt, const struct thinking_markers *markers,
                                const json_t *message, bool starts_open, struct error *err);
