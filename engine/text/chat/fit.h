/* Changes to a conversation that suit it to a template. Each keeps all of its text, and does
 * nothing to a conversation that lacks what it is about. */
#pragma once

#include <jansson.h>

#include "engine/base/buffer.h"

enum fit {
    FIT_EXPLAIN_TOOLS = 1 << 0,   /* the first message describes the tools */
    FIT_SPELL_OUT_CALLS = 1 << 1, /* calls are the assistant's text, and results the user's */

    FIT_NO_SYSTEM = 1 << 2,       /* system messages are the user's */
    FIT_NO_LATE_SYSTEM = 1 << 3,  /* only those that follow another role's */
    FIT_ONE_SYSTEM = 1 << 4,      /* neighbouring ones are joined */
    FIT_NO_LONE_RESULTS = 1 << 5, /* a result that follows no call is the user's text */
    FIT_NO_EMPTY_ANSWERS = 1 << 6,
    FIT_ALTERNATE = 1 << 7,  /* neighbours with one role are joined */
    FIT_USER_FIRST = 1 << 8, /* with an empty message, if need be */

    FIT_CALLS_ALONE = 1 << 9, /* the text beside calls is a message of its own */
    FIT_ONE_CALL = 1 << 10,   /* in a message, followed by its result */
    FIT_STRING_ARGUMENTS = 1 << 11,
    FIT_NULL_CONTENT = 1 << 12, /* beside calls, in place of "" */
    FIT_WHOLE_TOOLS = 1 << 13,  /* optional members of tools and calls are filled in */

    FIT_SYSTEM_PARTS = 1 << 14, /* that role's content is a list of one text part */
    FIT_USER_PARTS = 1 << 15,
    FIT_ASSISTANT_PARTS = 1 << 16,
    FIT_RESULT_PARTS = 1 << 17,

    FIT_SPELL_OUT_NAMES = 1 << 18, /* "alice: " stands before what alice says */

    FIT_LIST_TOOLS = 1 << 19, /* as the first, but calls keep the template's own format */
    FIT_PAD_TURNS = 1 << 20,  /* blank messages make the turns alternate, if calls do not count */
    FIT_SHORT_IDS = 1 << 21,  /* of calls: nine letters or digits */
    FIT_NAMED_IDS = 1 << 22,  /* functions.NAME:NUMBER */

    FIT_AS_REASONING = 1 << 23, /* "reasoning_content" has that name too */
    FIT_AS_THINKING = 1 << 24,
    FIT_THINKING_PARTS = 1 << 25, /* it is a part of the content */

    /* The renderer sees to these. */
    FIT_UNDEFINED_TOOLS = 1 << 26, /* rather than none */
    FIT_SPLICE_LAST = 1 << 27,     /* a continued message is written past the template */
    FIT_OPEN_THINKING = 1 << 28,   /* as `starts_open` in thinking.h */
};

/* FIT_LIST_TOOLS leaves this for the renderer to replace with a call, whose markers must count as
 * the template's text. No request can hold it, since it is not UTF-8. */
#define EXAMPLE_MARK \
    "\xFF"           \
    "58204716"

/* Changes `chat`, an object with "messages" and perhaps "tools". False if memory runs out. */
MUST_CHECK bool chat_fit(json_t *chat, unsigned fits);

/* The rest is for this folder. The functions that return bool fail only for lack of memory. */
typedef bool chat_fitter(json_t *chat);
chat_fitter fit_explain_tools, fit_spell_out_calls, fit_no_lone_results, fit_calls_alone,
    fit_one_call, fit_string_arguments, fit_null_content, fit_whole_tools, fit_list_tools,
    fit_short_ids, fit_named_ids;

/* Joins neighbours that have this role, or with NULL any one role. */
bool fit_join(json_t *chat, const char *role, const char *separator);

bool message_has_role(const json_t *message, const char *role);
json_t *message_calls(const json_t *message); /* NULL if there are none */
void message_append_content(struct buffer *text, const json_t *message);
bool message_set_content(json_t *message, struct buffer *text);        /* frees the text */
bool message_insert(json_t *message, size_t offset, const char *text); /* into its content */
bool message_is_blank(const json_t *message);
json_t *message_reasoning(const json_t *message); /* NULL if that is absent or blank */

/* The "name" of whoever says the content; NULL if either is empty. A result's name is its tool's.
 */
json_t *message_speaker(const json_t *message);
