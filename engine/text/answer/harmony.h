/* gpt-oss's format, "harmony". An answer is a run of messages, each with a header that names its
 * channel. The prompt has the first one's start:
 *
 *     <|channel|>analysis<|message|>THINKING<|end|>
 *     <|start|>assistant<|channel|>final<|message|>CONTENT
 *
 * The channel `commentary` is for calls and for what the user is told before one. A call's header
 * has ` to=functions.NAME` before or after the channel, and may end with the type of the arguments.
 * A call is the last message, since the token that closes it ends generation. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/text/answer/form.h"
#include "engine/text/tokenizer/tokenizer.h"

#define HARMONY_START "<|start|>"
#define HARMONY_CHANNEL "<|channel|>"
#define HARMONY_CONSTRAIN "<|constrain|>"
#define HARMONY_MESSAGE "<|message|>"
#define HARMONY_END "<|end|>"
#define HARMONY_RECIPIENT "to="
#define HARMONY_FUNCTIONS HARMONY_RECIPIENT "functions."
#define HARMONY_THINKING HARMONY_CHANNEL "analysis" HARMONY_MESSAGE

/* Notes in the form whether the prompt ends inside a message, and in which kind. */
void harmony_find_start(struct answer_form *form, const struct tokenizer *tokenizer,
                        const int32_t *prompt, size_t count);

/* The rest is for message.c. */
struct harmony_reader {
    int place;
    int last_marker; /* in the header; it says which word is due */
    bool has_header; /* the text since the last message has shown itself to be one */
    bool is_thinking;
    bool has_written;   /* some text of this message */
    struct buffer word; /* of the header, not yet understood */
    struct buffer recipient;
};

struct chat_message;
void harmony_read_byte(struct chat_message *message, char byte);
void harmony_read_end(struct chat_message *message);
