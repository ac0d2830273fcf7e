#include "master/server/json_build.h"
#include "master/server/request/parts.h"

static const char tools_intro[] = "You can call these functions, which are described in JSON:\n";
static const char tools_outro[] =
    "\nTo call one, write:\n" CALL_OPEN "\n{\"name\": NAME, \"arguments\": OBJECT}\n" CALL_CLOSE
    "\nIts result comes back between <tool_response> and </tool_response>.";

static void append_string(struct buffer *text, const json_t *string) {
    buffer_append(text, json_string_value(string), json_string_length(string));
}

static void append_json(struct buffer *text, const json_t *value) {
    json_build_dump(text, value, JSON_REAL_PRECISION(15));
}

/* Frees the text. */
static bool set_content(json_t *message, struct buffer *text, struct error *err) {
    json_t *content = text->failed ? NULL : json_stringn(buffer_text(text), text->size);
    buffer_free(text);
    return json_object_set_new(message, "content", content) == 0 || fail_no_memory(err);
}

static bool join_parts(json_t *message, struct error *err) {
    const json_t *content = field(message, "content");
    if (json_is_string(content))
        return true;
    if (content ? !json_is_array(content) : !field_is(message, "role", "assistant"))
        return fail(err, "\"content\" must be a string, or a list of parts");
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        if (!field_require(part, "type", JSON_STRING, err))
            return fail_within(err, "content[%zu]", i);
        if (!field_is(part, "type", "text"))
            return fail(err, "a part of the type \"%.40s\" is not supported; only text is",
                        json_string_value(field(part, "type")));
        if (!field_require(part, "text", JSON_STRING, err))
            return fail_within(err, "content[%zu]", i);
    }
    struct buffer text = {0};
    for (size_t i = 0; i < json_array_size(content); i++) {
        buffer_append_text(&text, i ? "\n" : "");
        append_string(&text, field(json_array_get(content, i), "text"));
    }
    return set_content(message, &text, err);
}

/* Clients send arguments as a string of JSON, and templates want the object. */
static bool prepare_call(json_t *call, struct error *err) {
    json_t *function = field(call, "function");
    if (!field_require(call, "function", JSON_OBJECT, err) ||
        !field_require(function, "name", JSON_STRING, err))
        return false;
    const json_t *given = field(function, "arguments");
    if (given && !json_is_string(given))
        return true;
    json_t *parsed =
        json_string_length(given)
            ? json_loadb(json_string_value(given), json_string_length(given), JSON_ALLOW_NUL, NULL)
            : json_object();
    return !parsed || json_object_set_new(function, "arguments", parsed) == 0 ||
           fail_no_memory(err);
}

static bool prepare_message(json_t *message, struct error *err) {
    if (!field_require(message, "role", JSON_STRING, err) || !join_parts(message, err) ||
        !field_check(message, "tool_calls", JSON_ARRAY, err))
        return false;
    if (field_is(message, "role", "developer"))
        json_object_set_new(message, "role", json_string("system"));
    const json_t *calls = field(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++)
        if (!prepare_call(json_array_get(calls, i), err))
            return fail_within(err, "tool_calls[%zu]", i);
    if (json_array_size(calls) == 0) /* templates ask whether the key is there */
        json_object_del(message, "tool_calls");
    return true;
}

static bool spell_out_calls(json_t *message, struct error *err) {
    const json_t *calls = field(message, "tool_calls");
    struct buffer text = {0};
    append_string(&text, field(message, "content"));
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *function = field(json_array_get(calls, i), "function");
        buffer_printf(&text, "%s" CALL_OPEN "\n{\"name\": ", text.size ? "\n" : "");
        append_json(&text, field(function, "name"));
        buffer_append_text(&text, ", \"arguments\": ");
        append_json(&text, field(function, "arguments"));
        buffer_append_text(&text, "}\n" CALL_CLOSE);
    }
    json_object_del(message, "tool_calls");
    return set_content(message, &text, err);
}

static bool spell_out_result(json_t *message, struct error *err) {
    struct buffer text = {0};
    buffer_append_text(&text, "<tool_response>\n");
    append_string(&text, field(message, "content"));
    buffer_append_text(&text, "\n</tool_response>");
    text.failed |= json_object_set_new(message, "role", json_string("user")) != 0;
    return set_content(message, &text, err);
}

/* Neighbours with one role become one message, since strict templates want the roles to alternate.
 */
static bool join_neighbours(json_t *body, struct error *err) {
    json_t *messages = field(body, "messages"), *joined = json_array();
    struct buffer text = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        const json_t *content = field(message, "content");
        buffer_append_text(&text, text.size && json_string_length(content) ? "\n" : "");
        append_string(&text, content);
        if (!json_equal(field(message, "role"), field(json_array_get(messages, i + 1), "role")))
            ok = set_content(message, &text, err) &&
                 (json_array_append(joined, message) == 0 || fail_no_memory(err));
    }
    return json_object_set_new(body, "messages", joined) == 0 ? ok : fail_no_memory(err);
}

/* In the first message, since some templates have no system role. */
static bool explain_tools(json_t *first, const json_t *tools, struct error *err) {
    struct buffer text = {0};
    buffer_append_text(&text, tools_intro);
    for (size_t i = 0; i < json_array_size(tools); i++) {
        append_json(&text, field(json_array_get(tools, i), "function"));
        buffer_append_text(&text, "\n");
    }
    buffer_printf(&text, "%s\n\n", tools_outro);
    append_string(&text, field(first, "content"));
    return set_content(first, &text, err);
}

static bool spell_out_tools(json_t *body, const json_t *tools, struct error *err) {
    const json_t *messages = field(body, "messages");
    bool has_tools = tools != NULL;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        const bool is_result = field_is(message, "role", "tool");
        if (!is_result && !field(message, "tool_calls"))
            continue;
        has_tools = true;
        if (!(is_result ? spell_out_result : spell_out_calls)(message, err))
            return false;
    }
    return (!tools || explain_tools(json_array_get(messages, 0), tools, err)) &&
           (!has_tools || join_neighbours(body, err));
}

bool messages_prepare(json_t *body, const struct served *served, const struct tools *tools,
                      struct error *err) {
    const json_t *messages = field(body, "messages");
    if (!field_require(body, "messages", JSON_ARRAY, err))
        return false;
    if (json_array_size(messages) == 0)
        return fail(err, "\"messages\" is empty");
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!prepare_message(json_array_get(messages, i), err))
            return fail_within(err, "messages[%zu]", i);
    if (served->tool_format == TOOLS_HARMONY)
        return harmony_messages_prepare(body, tools, err);
    return served->tool_format != TOOLS_EXPLAINED || spell_out_tools(body, tools->all, err);
}
