/* OpenAI's Responses API (see docs/reference/responses-api.md). */
#pragma once

#include "master/server/answer/completion.h"

/* It keeps "tools", as below, "echo", the members that a response repeats, and the flags
 * "summarises" and "seals", which say where the client wants the thinking. */
translator responses_translate;
extern const struct shapes responses_shapes;
refusal_shaper shape_responses_refusal;
call_handler handle_responses, handle_responses_count;

/* `encrypted_content` is this, and then the thinking in Base64. It hides nothing, but some clients
 * send back no other part of a reasoning item. */
#define SEAL_START "shoal:"

/* The model knows only functions, so each kind of tool that a client can run is offered as one. */
struct tool_kind {
    const char *type, *call_type, *result_type;
    const char *member; /* of a call's item, with its arguments */
    /* For a tool that comes with neither; the second is JSON. */
    const char *description, *parameters;
    const char *implied; /* optional, as JSON: arguments that the model need not write */
};
extern const struct tool_kind *const function_kind, *const custom_kind, *const search_kind;
const struct tool_kind *tool_kind_of_call(const json_t *item); /* or NULL */
const struct tool_kind *tool_kind_of_result(const json_t *item);

/* Offers a list of tools, which the client has as `origin`. The kept "tools" gets each under its
 * function's name, as the "type", "name" and "namespace" of an item that calls it. */
MUST_CHECK bool responses_add_tools(struct translation *t, const json_t *tools, const char *origin,
                                    struct error *err);
/* Once all have been added. */
MUST_CHECK bool responses_read_tool_choice(struct translation *t, struct error *err);
/* The function's name for a tool of this kind, which `tool` names if the kind does not. */
json_t *responses_function_name(const struct tool_kind *kind, const json_t *tool,
                                const json_t *namespace);
