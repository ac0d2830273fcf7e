/* Sorts an answer's text into thinking, content and tool calls. The result only ever grows, and
 * does not depend on how the text is cut up, so a stream and a whole answer agree. */
#pragma once

#include "engine/text/answer/calls.h"
#include "engine/text/answer/harmony.h"

struct tool_call {
    struct buffer name, arguments; /* the second is JSON, or the start of it */
};

/* Set `form`, and leave the rest zero. */
struct chat_message {
    const struct answer_form *form;
    struct buffer thinking, content;
    struct buffer calls; /* of struct tool_call */

    int place;
    struct buffer space; /* white space that is dropped if a marker follows */
    struct buffer held;  /* text that may yet turn out to be markup */
    bool has_ended;
    struct call_reader reader;
    struct harmony_reader harmony;
};

/* The text is whole UTF-8 characters. */
void chat_message_add(struct chat_message *message, const char *text, size_t size);
void chat_message_end(struct chat_message *message);
bool chat_message_has_failed(const struct chat_message *message);      /* for lack of memory */
bool chat_message_has_whole_calls(const struct chat_message *message); /* at least one */
void chat_message_clear(struct chat_message *message);

static inline size_t chat_message_n_calls(const struct chat_message *message) {
    return BUFFER_COUNT(&message->calls, struct tool_call);
}

/* For this folder. The first adds an unfinished call, unless memory runs out. The second drops the
 * start of the held text. */
bool chat_message_start_call(struct chat_message *message, const char *name);
void chat_message_drop(struct chat_message *message, size_t size);
