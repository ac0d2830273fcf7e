/* Shows how a template writes the assistant's turn, by rendering turns that hold known words. */
#pragma once

#include "engine/text/chat/render.h"

#define SAMPLE_NAME "quafirst"
#define SAMPLE_OTHER_NAME "quasecond"
#define SAMPLE_ID "Quaid0001"
#define SAMPLE_OTHER_ID "Quaid0002"
#define SAMPLE_KEY "quakey"
#define SAMPLE_OTHER_KEY "quaarg" /* it sorts before the first */
#define SAMPLE_TEXT "Quatext"

struct sample_maker {
    struct renderer renderer;
    const struct tokenizer *tokenizer;
    unsigned fits;
    bool with_tools;
};

/* An assistant's message with a call for each object in `arguments`, which it takes over. */
json_t *sample_message(json_t *arguments);

/* These take over the message, and the caller frees their text, which is empty if the template
 * refuses or drops some. The first gives all that follows the user's question: the message and any
 * results of its calls, or with NULL the opening of the answer. The second gives only what the
 * model would write for the message's calls. */
struct buffer sample_after_question(const struct sample_maker *maker, json_t *message,
                                    bool with_results);
struct buffer sample_calls(const struct sample_maker *maker, json_t *message);

/* Whether one of the model's end tokens, or a well-known one, is written so. */
bool sample_starts_with_end(const struct sample_maker *maker, const char *text);
