/* How a model writes its calls, as data (see docs/reference/calls.md).
 *
 * A run of calls is names, keys and values with fixed text between them. The arguments are either
 * one JSON object, or pairs of a key and a value:
 *
 *     open NAME after_name[TO_ARGUMENTS] {…}                      after_value[TO_END]
 *     open NAME after_name[TO_ARGUMENTS] KEY to_string TEXT pad string_end
 *              after_value[TO_ARGUMENTS] KEY to_other 12          after_value[TO_CALL] NAME …
 *
 * engine/text/chat finds those texts by rendering calls through the template. calls.c reads an
 * answer by them, and call_rules.c makes a grammar of them. */
#pragma once

#include "engine/text/answer/spelling.h"

#define CALL_OPEN "<tool_call>"
#define CALL_CLOSE "</tool_call>"

enum exit_kind { TO_ARGUMENTS, TO_CALL, TO_END, N_EXITS };

/* Its texts are as in spelling.h, unless they are called plain. An exit that it lacks is NULL. */
struct call_style {
    const char *open;
    /* The plain start of `open`, which begins a call anywhere. Without one, calls are looked for
     * only at the start of the answer. */
    const char *trigger;
    const char *after_name[N_EXITS], *after_value[N_EXITS];

    /* The rest is for pairs. */
    const char *to_string, *to_other; /* the same pointer if only the schema tells them apart */
    const char *pad, *string_end;     /* plain; a model may omit the first */
    const char *wrapper; /* optional and plain: as `pad`, but before a value, such as <![CDATA[ */
    const char *terminator; /* enough of what follows a string to be sure of its end */
    const char *near_end;   /* optional: a string that ended so would run into its terminator */
    /* Optional, and in place of those two where no schema is enforced: it lets a string hold more,
     * but would come too late to keep the model from a way on that the schema bars. */
    const char *late_terminator;
    const char *quote; /* optional and plain: around raw strings in other values */
    bool has_pairs;
    bool escapes_strings;           /* so they are values like any other */
    bool has_bare_keys, sorts_keys; /* the first is about objects within values */
};

enum { MAX_STYLES = 3, FORMAT_TEXT_BYTES = 8192 };

/* It points into itself, so it is never copied. */
struct call_format {
    /* The first is the template's. The others are slips that models are known for. */
    struct call_style styles[MAX_STYLES];
    size_t n_styles;
    char texts[FORMAT_TEXT_BYTES];
    size_t n_text_bytes;
};

/* `exact` has the template's plain texts, but for WORD and DIGITS, and neither a trigger nor a
 * terminator. False if they are too long, or leave the end of a part in doubt. */
MUST_CHECK bool call_format_init(struct call_format *format, const struct call_style *exact);

/* For templates that write no calls of their own. */
extern const struct call_style hermes_style, llama_style;

enum { MAX_FORMAT_TEXTS = MAX_STYLES * (2 * N_EXITS + 5) };

/* Lists all the texts that may hold a control token, and counts them. */
size_t call_format_list_texts(const struct call_format *format, const char **texts);
