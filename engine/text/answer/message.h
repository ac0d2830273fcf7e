/* Sorts an answer's text into thinking, content and tool calls. The result only ever grows, and
 * does not depend on how the text is cut up, so a stream and a whole answer agree. */
#pragma once

#include "engine/text/answer/harmony.h"

struct tool_call {
    struct buffer name, arguments;
};

/* Set `form`, and leave the rest zero. */
struct chat_message {
    const struct answer_form *form;
    struct buffer thinking, content;
    struct buffer calls; /* of struct tool_call */

    int place;
    struct buffer held; /* text that may yet turn out to be a marker, or the space before one */
    size_t n_matched;   /* of that marker; or where a call's head starts in the held text */
    size_t depth;       /* of brackets, in arguments */
    bool is_in_string, is_escaped;
    struct harmony_reader harmony;
};

/* The text is whole UTF-8 characters. */
void chat_message_add(struct chat_message *message, const char *text, size_t size);
void chat_message_end(struct chat_message *message);
bool chat_message_has_failed(const struct chat_message *message);      /* for lack of memory */
bool chat_message_has_whole_calls(const struct chat_message *message); /* at least one */
void chat_message_clear(struct chat_message *message);

/* For this folder. The text that follows is the call's arguments. NULL if memory runs out. */
struct tool_call *chat_message_start_call(struct chat_message *message, const char *name,
                                          size_t size);

static inline bool chat_message_is_space(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

static inline size_t chat_message_n_calls(const struct chat_message *message) {
    return BUFFER_COUNT(&message->calls, struct tool_call);
}
