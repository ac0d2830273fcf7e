/* The ways in which models mark their thinking and their tool calls. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define THINK_OPEN "<think>"
#define THINK_CLOSE "</think>"
#define CALL_OPEN "<tool_call>"
#define CALL_CLOSE "</tool_call>"
#define LLAMA_CALL_TAG "<|python_tag|>"

/* In neither marker does its first byte come again. */
struct thinking_markers {
    const char *open, *close;
    const char *gap; /* as the models write it, before and after the closing marker */
    const char *cut; /* optional: where else templates cut an answer short */
};

enum tool_format {
    TOOLS_HERMES,    /* between CALL_OPEN and CALL_CLOSE, as Qwen's too */
    TOOLS_LLAMA,     /* the whole answer is one JSON object */
    TOOLS_EXPLAINED, /* as Hermes, but the template knows neither, so the messages spell it out */
    TOOLS_HARMONY,   /* gpt-oss's channels, which hold its thinking too */
    N_TOOL_FORMATS,
};

/* What an answer's text may hold besides its content. With `{0}`, all of it is content. */
struct answer_form {
    bool splits_thinking, starts_in_thinking;
    const struct thinking_markers *markers; /* needed to split, but for TOOLS_HARMONY */
    enum tool_format tool_format;
    json_t *tool_names; /* an object with them as keys; NULL if no tool may be called */

    /* Only for TOOLS_HARMONY. */
    bool starts_in_content;
    bool has_json_content; /* enforced, so a marker in it is part of a string */
    const char *thinking_open, *thinking_close; /* around thinking that stays in the content */
};
