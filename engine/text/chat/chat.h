/* A conversation to token ids, through a model's chat template (see docs/reference/templates.md).
 *
 * A template borrows its tokenizer, never changes once built, and may be used from any thread. */
#pragma once

#include <jansson.h>

#include "engine/base/buffer.h"
#include "engine/gguf/gguf.h"
#include "engine/grammar/lexicon.h"
#include "engine/text/answer/form.h"
#include "engine/text/tokenizer/tokenizer.h"

struct chat_template;

bool chat_file_has_template(const struct gguf *file);

/* Compiles `source`, which is `source_size` bytes of Jinja and is not kept. If it is NULL, the
 * file's own template is used, or ChatML if the file has none. */
struct chat_template *chat_template_new(const struct gguf *file, const struct tokenizer *tokenizer,
                                        const char *source, size_t source_size, struct error *err);
void chat_template_free(struct chat_template *chat);

/* Whether the template's source has this text, which tells what the model was trained to write. */
bool chat_template_mentions(const struct chat_template *chat, const char *text);
const struct buffer *chat_template_source(const struct chat_template *chat);

/* Whether its model answers in the channels of engine/text/answer/harmony.h. */
bool chat_template_uses_harmony(const struct chat_template *chat);

/* How its model marks thinking and calls. The members that depend on a request are left zero. */
struct answer_form chat_template_form(const struct chat_template *chat);

/* One in which those markers have their text, even if they are control tokens. Clear it even if
 * this fails. */
MUST_CHECK bool chat_template_lexicon(const struct chat_template *chat, struct lexicon *lexicon,
                                      struct error *err);

struct chat_request {
    /* An array of objects with the strings "role" and "content", and perhaps "tool_calls". Bytes
     * that are not UTF-8 (see json_stringn_nocheck) pass through as they are. */
    const json_t *messages;
    const json_t *tools;     /* an array, or NULL */
    const json_t *variables; /* an object of further template variables, or NULL */
    /* Opens the assistant's turn, or continues the last message if that is the assistant's. */
    bool add_generation_prompt;
    bool skips_thinking; /* even if the template has no variable for that */
};

/* Appends the prompt's ids, with BOS once if the vocabulary or the template asks for it. The text
 * of a control token inside the request stays text. The conversation is fitted to what the template
 * takes. If that fails, the error holds the template's own words, or says what it leaves out. */
MUST_CHECK bool chat_template_encode(const struct chat_template *chat,
                                     const struct chat_request *request, struct buffer *ids,
                                     struct error *err);

/* Appends the same prompt as text, without a BOS that the vocabulary adds. */
MUST_CHECK bool chat_template_render(const struct chat_template *chat,
                                     const struct chat_request *request, struct buffer *text,
                                     struct error *err);
