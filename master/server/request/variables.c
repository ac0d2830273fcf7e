/* The template's variables: the server's, then those that the request's members stand for, and then
 * its `chat_template_kwargs`. */
#include "master/server/request/parts.h"

/* Other servers' ways to say `"reasoning_effort": "none"`, which clients send here too. */
static bool declines_thinking(const json_t *body) {
    return json_is_false(field(field(body, "reasoning"), "enabled")) ||
           field_is(field(body, "thinking"), "type", "disabled") ||
           json_is_false(field(body, "think")) || json_is_false(field(body, "enable_thinking"));
}

static bool set_effort(json_t *variables, const json_t *body) {
    json_t *effort = field(body, "reasoning_effort");
    effort = effort ? effort : field(field(body, "reasoning"), "effort");
    if (effort)
        return json_object_set(variables, "reasoning_effort", effort) == 0;
    return !declines_thinking(body) ||
           json_object_set_new(variables, "reasoning_effort", json_string("none")) == 0;
}

/* Templates have several names for the switch. gpt-oss has none, and knows no effort below low. */
static bool switch_thinking_off(json_t *variables, const struct served *served) {
    return json_object_set_new(variables, "enable_thinking", json_false()) == 0 &&
           json_object_set_new(variables, "thinking", json_false()) == 0 &&
           json_object_set_new(variables, "thinking_budget", json_integer(0)) == 0 &&
           (served->tool_format != TOOLS_HARMONY ||
            json_object_set_new(variables, "reasoning_effort", json_string("low")) == 0);
}

static bool check_members(const struct served *served, const json_t *body, struct error *err) {
    return field_check(body, "chat_template_kwargs", JSON_OBJECT, err) &&
           field_check(body, "reasoning_effort", JSON_STRING, err) &&
           (field_check(field(body, "reasoning"), "effort", JSON_STRING, err) ||
            fail_within(err, "\"reasoning\"")) &&
           field_check(body, "documents", JSON_ARRAY, err) &&
           (json_array_size(field(body, "documents")) == 0 ||
            chat_template_mentions(served->template, "documents") ||
            fail(err, "the chat template takes no \"documents\"; put their text in a message"));
}

json_t *variables_read(const struct served *served, const json_t *body, bool *skips_thinking,
                       struct error *err) {
    if (!check_members(served, body, err))
        return NULL;
    json_t *own = field(body, "chat_template_kwargs"), *documents = field(body, "documents");
    json_t *variables =
        served->template_variables ? json_deep_copy(served->template_variables) : json_object();
    const bool ok =
        variables && set_effort(variables, body) &&
        (!json_array_size(documents) || json_object_set(variables, "documents", documents) == 0) &&
        (!own || json_object_update(variables, own) == 0);
    *skips_thinking = field_is(variables, "reasoning_effort", "none") &&
                      !json_is_true(field(own, "enable_thinking")) &&
                      !json_is_true(field(own, "thinking"));
    if (ok && (!*skips_thinking || switch_thinking_off(variables, served)))
        return variables;
    json_decref(variables);
    error_set(err, "out of memory");
    return NULL;
}
