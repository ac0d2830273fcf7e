/* The messages of a chat, and the prompts that they make. */
#pragma once

#include "engine/text/chat/reasoning.h"

struct conversation;

/* `system` is optional, and stays whatever is dropped. The template must outlive this. */
struct conversation *conversation_new(const struct chat_template *template, const char *system,
                                      const struct reasoning_settings *reasoning,
                                      struct error *err);
void conversation_free(struct conversation *conversation);

/* A turn is a question and its answer. Only the last may lack the answer. */
size_t conversation_n_turns(const struct conversation *conversation);
MUST_CHECK bool conversation_ask(struct conversation *conversation, const char *text,
                                 struct error *err);
MUST_CHECK bool conversation_answer(struct conversation *conversation, const char *text,
                                    struct error *err);
void conversation_drop_last_message(struct conversation *conversation);
void conversation_drop_oldest(struct conversation *conversation, size_t n_turns);

/* Replaces `ids` with the prompt for the next answer, leaving out the oldest `n_skipped` turns. */
MUST_CHECK bool conversation_encode(const struct conversation *conversation, size_t n_skipped,
                                    struct buffer *ids, struct error *err);
