/* The ways in which models mark their thinking and their tool calls. */
#pragma once

#include <jansson.h>

#include "engine/text/answer/format.h"
#include "engine/text/tokenizer/tokenizer.h"

#define THINK_OPEN "<think>"
#define THINK_CLOSE "</think>"

struct thinking_markers {
    const char *open, *close;
    const char *gap; /* as the models write it, before and after the closing marker */
    const char *cut; /* optional: where else templates cut an answer short */
};

/* What an answer's text may hold besides its content. With `{0}`, all of it is content. */
struct answer_form {
    bool splits_thinking, starts_in_thinking;
    bool has_channels; /* gpt-oss's (harmony.h), which take the place of the next two */
    const struct thinking_markers *markers; /* needed to split */
    const struct call_format *format;       /* needed for calls */
    /* NULL if no tool may be called. Under each name it has "types", as schema_member_types gives
     * them, and whether the tool's schema is "enforced". */
    json_t *tool_names;

    /* Only for channels. */
    bool starts_in_content;
    bool has_json_content; /* enforced, so a marker in it is part of a string */
    const char *thinking_open, *thinking_close; /* around thinking that stays in the content */
};

/* Notes where in an answer the prompt has left the model. */
void answer_form_find_start(struct answer_form *form, const struct tokenizer *tokenizer,
                            const int32_t *prompt, size_t count);

/* Apart from white space. */
bool prompt_ends_with(const struct tokenizer *tokenizer, const int32_t *prompt, size_t count,
                      const char *marker);

/* The style of the calls that may interrupt the thinking, or NULL. A model that did not open its
 * thinking itself may well go straight to a call. */
const struct call_style *answer_form_style_in_thinking(const struct answer_form *form);
