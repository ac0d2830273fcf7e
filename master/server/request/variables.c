/* The template's variables: the server's, then those that the request's members stand for, and then
 * its `chat_template_kwargs`. */
#include "master/server/request/parts.h"

static const char *text_of(const json_t *object, const char *name, const char *otherwise) {
    return json_is_string(field(object, name)) ? json_string_value(field(object, name)) : otherwise;
}

/* Other servers' ways to switch thinking, which clients send here too. */
static enum reasoning_mode find_switch(const json_t *body) {
    const json_t *given = field(field(body, "reasoning"), "enabled");
    given = json_is_boolean(given) ? given : field(body, "think");
    given = json_is_boolean(given) ? given : field(body, "enable_thinking");
    if (json_is_boolean(given))
        return json_is_true(given) ? REASONING_ON : REASONING_OFF;
    const json_t *thinking = field(body, "thinking");
    return field_is(thinking, "type", "disabled")  ? REASONING_OFF
           : field_is(thinking, "type", "enabled") ? REASONING_ON
                                                   : REASONING_AUTO;
}

static bool read_budget(struct reasoning_settings *settings, const json_t *body,
                        struct error *err) {
    enum { MAX_MESSAGE_BYTES = 4096 };
    int64_t budget = settings->has_budget ? (int64_t)settings->budget : -1;
    if (!field_whole(body, "reasoning_budget_tokens", -1, INT32_MAX, &budget, err) ||
        !field_whole(body, "thinking_budget_tokens", -1, INT32_MAX, &budget, err) ||
        !field_check(body, "reasoning_budget_message", JSON_STRING, err))
        return false;
    settings->has_budget = budget >= 0;
    settings->budget = budget < 0 ? 0 : (size_t)budget;
    settings->budget_message = text_of(body, "reasoning_budget_message", settings->budget_message);
    return json_string_length(field(body, "reasoning_budget_message")) <= MAX_MESSAGE_BYTES ||
           fail(err, "\"reasoning_budget_message\" may have %d bytes", MAX_MESSAGE_BYTES);
}

/* Whatever the request says of thinking counts for more than the server's flags. */
static bool read_reasoning(struct reasoning_settings *settings, const struct served *served,
                           const json_t *body, struct error *err) {
    const json_t *own = field(body, "chat_template_kwargs");
    const char *effort = text_of(
        own, "reasoning_effort",
        text_of(body, "reasoning_effort", text_of(field(body, "reasoning"), "effort", NULL)));
    *settings = served->reasoning;
    if (!settings->effort)
        settings->effort = text_of(served->template_variables, "reasoning_effort", NULL);
    settings->effort = effort ? effort : settings->effort;
    if (effort || find_switch(body) != REASONING_AUTO)
        settings->mode = effort ? REASONING_AUTO : find_switch(body);
    if (json_is_true(field(own, "enable_thinking")) || json_is_true(field(own, "thinking")))
        settings->mode = REASONING_ON;
    else if (settings->mode == REASONING_ON &&
             (field(own, "enable_thinking") || field(own, "thinking")))
        settings->mode = REASONING_AUTO;
    return read_budget(settings, body, err);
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

json_t *variables_read(const struct served *served, const json_t *body,
                       struct reasoning_settings *reasoning, struct error *err) {
    if (!check_members(served, body, err) || !read_reasoning(reasoning, served, body, err))
        return NULL;
    json_t *own = field(body, "chat_template_kwargs"), *documents = field(body, "documents");
    json_t *variables =
        served->template_variables ? json_deep_copy(served->template_variables) : json_object();
    if (variables &&
        (!json_array_size(documents) || json_object_set(variables, "documents", documents) == 0) &&
        (!own || json_object_update(variables, own) == 0) &&
        reasoning_set_variables(reasoning, served->template, variables))
        return variables;
    json_decref(variables);
    error_set(err, "out of memory");
    return NULL;
}
