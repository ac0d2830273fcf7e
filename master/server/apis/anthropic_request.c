/* A request to /v1/messages, as a chat. */
#include <stdio.h>
#include <string.h>

#include "kernels/numbers.h"
#include "master/server/apis/anthropic.h"
#include "master/server/request/fields.h"

/* A tool with `defer_loading` is offered only once the conversation has named it. */
struct reading {
    struct translation *t;
    json_t *is_offered; /* by a tool's name: true, or false once it is withdrawn */
    json_t *defined;    /* the tools that messages define, by their names */
};

static bool starts_with(const char *text, const char *start) {
    return text && strncmp(text, start, strlen(start)) == 0;
}

static void set_offered(struct reading *r, const json_t *name, bool is_offered) {
    if (json_is_string(name))
        translation_put(r->t, r->is_offered, json_string_value(name), json_boolean(is_offered));
}

/* Claude Code's system text starts with a line for billing, which differs from one request to the
 * next. No prefix would be reused if the model saw it. */
static void add_string(struct translation *t, const json_t *string) {
    const char *text = json_string_value(string);
    size_t n_skipped = 0;
    if (field_is(t->message, "role", "system") &&
        starts_with(text, "x-anthropic-billing-header:")) {
        n_skipped = strcspn(text, "\n");
        n_skipped += text[n_skipped] == '\n';
    }
    translation_add_bytes(t, text + n_skipped, json_string_length(string) - n_skipped);
}

static bool read_content(struct reading *r, const json_t *holder, const char *name,
                         struct error *err);

static bool read_text(struct reading *r, const json_t *block, struct error *err) {
    if (!field_require(block, "text", JSON_STRING, err))
        return false;
    add_string(r->t, field(block, "text"));
    return true;
}

static bool read_thinking(struct reading *r, const json_t *block, struct error *err) {
    const json_t *text = field(block, "thinking");
    translation_add_thinking(r->t, json_string_value(text), json_string_length(text));
    return field_require(block, "thinking", JSON_STRING, err);
}

static bool read_call(struct reading *r, const json_t *block, struct error *err) {
    if (!field_require(block, "id", JSON_STRING, err) ||
        !field_require(block, "name", JSON_STRING, err) ||
        !field_require(block, "input", JSON_OBJECT, err))
        return false;
    translation_add_call(r->t, field(block, "id"), json_incref(field(block, "name")),
                         json_incref(field(block, "input")));
    set_offered(r, field(block, "name"), true);
    return true;
}

static bool read_document(struct reading *r, const json_t *block, struct error *err) {
    const json_t *source = field(block, "source");
    if (!field_is(source, "type", "text") && !field_is(source, "type", "content"))
        return translation_leave_out(r->t, "document", err);
    translation_add_text(r->t, field(block, "title"));
    translation_add_text(r->t, field(block, "context"));
    return read_content(r, source, field_is(source, "type", "text") ? "data" : "content", err) ||
           fail_within(err, "\"source\"");
}

static bool read_search_result(struct reading *r, const json_t *block, struct error *err) {
    translation_add_text(r->t, field(block, "title"));
    translation_add_text(r->t, field(block, "source"));
    return read_content(r, block, "content", err);
}

static bool read_tool_reference(struct reading *r, const json_t *block, struct error *err) {
    if (!field_require(block, "tool_name", JSON_STRING, err))
        return false;
    set_offered(r, field(block, "tool_name"), true);
    translation_add_text(r->t, field(block, "tool_name"));
    return true;
}

static bool read_tool_change(struct reading *r, const json_t *block, struct error *err) {
    json_t *tool = field(block, "tool"), *definition = field(tool, "definition");
    const json_t *name = field(definition ? definition : tool, "name");
    if (definition && json_is_string(name))
        translation_put(r->t, r->defined, json_string_value(name), json_incref(definition));
    set_offered(r, name, field_is(block, "type", "tool_addition"));
    return field_require(block, "tool", JSON_OBJECT, err);
}

static const struct block_reader {
    const char *type;
    const char *role; /* optional: the only one that may have it */
    bool (*read)(struct reading *r, const json_t *block, struct error *err); /* optional */
} block_readers[] = {
    {"text", NULL, read_text},
    {"thinking", "assistant", read_thinking},
    {"tool_use", "assistant", read_call},
    {"tool_result", "user", NULL}, /* see read_results */
    {"document", NULL, read_document},
    {"search_result", NULL, read_search_result},
    {"tool_reference", NULL, read_tool_reference},
    {"tool_addition", NULL, read_tool_change},
    {"tool_removal", NULL, read_tool_change},
};

static bool read_block(struct reading *r, const json_t *block, struct error *err) {
    if (!field_require(block, "type", JSON_STRING, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(block_readers); i++) {
        const struct block_reader *reader = &block_readers[i];
        if (!field_is(block, "type", reader->type))
            continue;
        if (reader->role && !field_is(r->t->message, "role", reader->role))
            return fail(err, "a \"%s\" block belongs in a message of the %s's", reader->type,
                        reader->role);
        return !reader->read || reader->read(r, block, err);
    }
    return translation_leave_out(r->t, json_string_value(field(block, "type")), err);
}

static bool read_content(struct reading *r, const json_t *holder, const char *name,
                         struct error *err) {
    const json_t *content = field(holder, name);
    if (json_is_string(content))
        add_string(r->t, content);
    else if (!json_is_array(content))
        return fail(err, "\"%s\" must be a string, or a list of blocks", name);
    for (size_t i = 0; i < json_array_size(content); i++)
        if (!read_block(r, json_array_get(content, i), err))
            return fail_within(err, "%s[%zu]", name, i);
    return true;
}

/* Templates have no place for `is_error`, so the text says it. */
static bool read_result(struct reading *r, const json_t *block, size_t index, struct error *err) {
    bool is_error = false;
    if (!field_require(block, "tool_use_id", JSON_STRING, err) ||
        !field_flag(block, "is_error", &is_error, err))
        return false;
    translation_start_result(r->t, field(block, "tool_use_id"), NULL, "messages", index);
    if (is_error)
        translation_add_bytes(r->t, "Error:", strlen("Error:"));
    return !field(block, "content") || read_content(r, block, "content", err);
}

/* Each becomes a message, and they go before whatever else the user's message has. */
static bool read_results(struct reading *r, const json_t *blocks, size_t index, size_t *count,
                         struct error *err) {
    for (size_t i = 0; i < json_array_size(blocks); i++) {
        const json_t *block = json_array_get(blocks, i);
        if (!field_is(block, "type", "tool_result"))
            continue;
        if (!read_result(r, block, index, err))
            return fail_within(err, "content[%zu]", i);
        ++*count;
    }
    return true;
}

static bool read_message(struct reading *r, const json_t *message, size_t index,
                         struct error *err) {
    const json_t *content = field(message, "content");
    const bool is_users = field_is(message, "role", "user");
    if (!is_users && !field_is(message, "role", "assistant") &&
        !field_is(message, "role", "system"))
        return fail(err, "\"role\" must be \"user\", \"assistant\" or \"system\"");
    size_t n_results = 0;
    if (is_users && !read_results(r, content, index, &n_results, err))
        return false;
    const bool has_only_settings = !content && field(message, "output_config");
    if (has_only_settings || (n_results > 0 && n_results == json_array_size(content)))
        return true;
    translation_start_message(r->t, json_string_value(field(message, "role")), "messages", index);
    return read_content(r, message, "content", err);
}

static bool read_messages(struct reading *r, struct error *err) {
    const json_t *from = r->t->from, *messages = field(from, "messages");
    if (!field_require(from, "messages", JSON_ARRAY, err))
        return false;
    if (json_array_size(messages) == 0)
        return fail(err, "\"messages\" is empty");
    translation_start_message(r->t, "system", "system", NO_INDEX);
    if (field(from, "system") && !read_content(r, from, "system", err))
        return false;
    size_t last_of_user = 0;
    for (size_t i = 0; i < json_array_size(messages); i++)
        last_of_user = field_is(json_array_get(messages, i), "role", "user") ? i : last_of_user;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        const bool has_expired =
            i < last_of_user && field_is(message, "clear_at", "next_user_message");
        if (!has_expired && !read_message(r, message, i, err))
            return fail_within(err, "messages[%zu]", i);
    }
    return true;
}

static bool is_clients_own(const json_t *tool) {
    return !field(tool, "type") || field_is(tool, "type", "custom");
}

/* Claude knows these by their type, and so they come without a schema. */
static bool check_has_schema(const json_t *tool, struct error *err) {
    static const char *const types[] = {"bash_", "text_editor_", "computer_", "memory_"};
    const char *type = json_string_value(field(tool, "type"));
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (starts_with(type, types[i]))
            return fail(err,
                        "only Anthropic's models know the type \"%.40s\"; leave \"type\" out, and "
                        "give the tool an \"input_schema\"",
                        type);
    return field_check(tool, "type", JSON_STRING, err);
}

/* One that Anthropic's servers would run is left out, and the model does without it. */
static bool read_tool(struct reading *r, const json_t *tool, const char *origin, bool may_defer,
                      struct error *err) {
    if (!is_clients_own(tool))
        return check_has_schema(tool, err);
    bool is_deferred = false;
    if (!field_require(tool, "name", JSON_STRING, err) ||
        !field_check(tool, "description", JSON_STRING, err) ||
        !field_require(tool, "input_schema", JSON_OBJECT, err) ||
        !field_flag(tool, "defer_loading", &is_deferred, err))
        return false;
    const json_t *offered = field(r->is_offered, json_string_value(field(tool, "name")));
    if (offered ? json_is_true(offered) : !is_deferred || !may_defer)
        translation_add_tool(r->t,
                             json_pack("{sO sO* sO sO*}", "name", field(tool, "name"),
                                       "description", field(tool, "description"), "parameters",
                                       field(tool, "input_schema"), "strict",
                                       field(tool, "strict")),
                             origin, "input_schema");
    return true;
}

static bool read_tools(struct reading *r, struct error *err) {
    const json_t *tools = field(r->t->from, "tools");
    bool may_defer = true, has_own = false;
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        /* The search that would find the deferred ones is the server's, which is left out. */
        may_defer &= !starts_with(json_string_value(field(tool, "type")), "tool_search_");
        has_own |= is_clients_own(tool);
    }
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        const char *name = json_string_value(field(tool, "name"));
        char origin[32];
        snprintf(origin, sizeof origin, "tools[%zu]", i);
        if (!(name && field(r->defined, name)) && !read_tool(r, tool, origin, may_defer, err))
            return fail_within(err, "%s", origin);
    }
    /* Claude Code searches the web like that, and would pass on whatever the model made up. */
    if (json_array_size(tools) > 0 && !has_own)
        return fail(err, "tools[0]: this server cannot run a tool of the type \"%.40s\"",
                    json_string_value(field(json_array_get(tools, 0), "type")));
    const char *name;
    json_t *tool;
    json_object_foreach(r->defined, name, tool) {
        if (!read_tool(r, tool, "a \"tool_addition\"", false, err))
            return fail_within(err, "the \"tool_addition\" of %.128s", name);
    }
    return field_check(r->t->from, "tools", JSON_ARRAY, err);
}

static bool read_tool_choice(struct reading *r, const json_t *choice, struct error *err) {
    bool is_single = false;
    if (!field_flag(choice, "disable_parallel_tool_use", &is_single, err))
        return false;
    translation_set(r->t, "parallel_tool_calls", json_boolean(!is_single));
    if (field_is(choice, "type", "tool")) {
        if (!field_require(choice, "name", JSON_STRING, err))
            return false;
        set_offered(r, field(choice, "name"), true);
        translation_choose_tool(r->t, json_incref(field(choice, "name")));
    } else if (field_is(choice, "type", "any")) {
        translation_set(r->t, "tool_choice", json_string("required"));
        return json_array_size(field(r->t->from, "tools")) > 0 ||
               fail(err, "\"type\" is \"any\", but there are no \"tools\"");
    } else if (field_is(choice, "type", "auto") || field_is(choice, "type", "none")) {
        translation_set(r->t, "tool_choice", json_incref(field(choice, "type")));
    } else {
        return fail(err, "\"type\" must be \"auto\", \"any\", \"tool\" or \"none\"");
    }
    return true;
}

/* In this API a model thinks only if it is asked to, and clients rely on that: they take the first
 * block for the answer, or allow it only a few tokens. */
static bool read_thinking_settings(struct translation *t, struct error *err) {
    const json_t *thinking = field(t->from, "thinking"), *output = field(t->from, "output_config");
    int64_t budget = -1;
    if (!field_check(t->from, "thinking", JSON_OBJECT, err))
        return false;
    if (thinking && (!field_require(thinking, "type", JSON_STRING, err) ||
                     !field_whole(thinking, "budget_tokens", 0, INT32_MAX, &budget, err)))
        return fail_within(err, "\"thinking\"");
    if (field(t->from, "reasoning_effort"))
        return true;
    if (!thinking || field_is(thinking, "type", "disabled")) {
        translation_set(t, "reasoning_effort", json_string("none"));
        return true;
    }
    /* Claude Code always sends an effort, which would undo a server's default of no thinking. */
    const bool is_left_off = field_is(thinking, "type", "adaptive") &&
                             (reasoning_is_off(&t->served->reasoning) ||
                              field_is(t->served->template_variables, "reasoning_effort", "none"));
    if (!is_left_off)
        translation_take(t, "reasoning_effort", field(output, "effort"), "output_config.effort");
    if (budget >= 0)
        translation_set(t, "thinking_budget_tokens", json_integer(budget));
    return true;
}

static bool read_format(struct translation *t, struct error *err) {
    const json_t *format = field(field(t->from, "output_config"), "format");
    const char *origin = format ? "output_config.format" : "output_format";
    format = format ? format : field(t->from, origin);
    if (!format)
        return field_check(t->from, "output_config", JSON_OBJECT, err);
    if (!field_is(format, "type", "json_schema") || !json_is_object(field(format, "schema")))
        return fail(err, "\"%s\" must have the type \"json_schema\", and a \"schema\"", origin);
    translation_set_format(
        t, json_pack("{ss sO}", "type", "json_schema", "schema", field(format, "schema")), origin);
    return true;
}

bool anthropic_translate(struct translation *t, struct error *err) {
    struct reading r = {.t = t, .is_offered = json_object(), .defined = json_object()};
    const json_t *choice = field(t->from, "tool_choice");
    translation_start_chat(t);
    translation_take(t, "stop", field(t->from, "stop_sequences"), "stop_sequences");
    int64_t max_tokens;
    const bool ok =
        translation_keep_model(t, err) &&
        field_whole(t->from, "max_tokens", 0, INT64_MAX, &max_tokens, err) &&
        read_messages(&r, err) &&
        (!choice || read_tool_choice(&r, choice, err) || fail_within(err, "\"tool_choice\"")) &&
        read_tools(&r, err) && read_thinking_settings(t, err) && read_format(t, err) &&
        (!json_array_size(field(t->from, "mcp_servers")) ||
         fail(err, "\"mcp_servers\" is not supported; have the client call those tools"));
    json_decref(r.is_offered);
    json_decref(r.defined);
    return ok;
}
