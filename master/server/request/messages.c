/* Checks a request's messages, and gives them one shape: text as a string, and calls as a list with
 * their arguments parsed. engine/text/chat fits that to the template. */
#include "engine/text/chat/fit.h"
#include "kernels/numbers.h"
#include "master/server/json_parse.h"
#include "master/server/request/parts.h"

static void append_line(struct buffer *text, bool is_first, const json_t *string) {
    buffer_append_text(text, is_first ? "" : "\n");
    buffer_append(text, json_string_value(string), json_string_length(string));
}

/* A part of text has it under the name of its type. */
static bool append_part(struct buffer *text, const json_t *parts, size_t index, struct error *err) {
    const json_t *part = json_array_get(parts, index);
    if (!field_require(part, "type", JSON_STRING, err))
        return fail_within(err, "content[%zu]", index);
    const char *type = json_string_value(field(part, "type"));
    if (!field_is(part, "type", "text") && !field_is(part, "type", "refusal"))
        return fail(err, "a part of the type \"%.40s\" is not supported; only text is", type);
    if (!field_require(part, type, JSON_STRING, err))
        return fail_within(err, "content[%zu]", index);
    append_line(text, index == 0, field(part, type));
    return true;
}

static bool join_parts(json_t *message, struct error *err) {
    const json_t *content = field(message, "content"), *refusal = field(message, "refusal");
    if (!field_check(message, "refusal", JSON_STRING, err))
        return false;
    if (json_is_string(content) && !refusal)
        return true;
    /* A tool may well have nothing to say. */
    const bool may_lack_it = field_is(message, "role", "assistant") ||
                             field_is(message, "role", "tool") ||
                             field_is(message, "role", "function");
    if (content ? !json_is_array(content) && !json_is_string(content) : !may_lack_it)
        return fail(err, "\"content\" must be a string, or a list of parts");
    struct buffer text = {0};
    message_append_content(&text, message);
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(content); i++)
        ok = append_part(&text, content, i, err);
    if (json_string_length(refusal))
        append_line(&text, text.size == 0, refusal);
    ok = ok && (message_set_content(message, &text) || fail_no_memory(err));
    buffer_free(&text);
    return ok;
}

/* OpenAI's and Ollama's places for what is not text. */
static bool refuse_media(const json_t *message, struct error *err) {
    static const char *const names[] = {"audio", "images"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const json_t *value = field(message, names[i]);
        if (json_object_size(value) || json_array_size(value))
            return fail(err, "\"%s\" is not supported; only text is", names[i]);
    }
    return true;
}

/* Clients send arguments as a string of JSON, and templates want the object. Some write the whole
 * function, whose members must then be in the order in which the model wrote them. */
static bool prepare_call(json_t *call, struct error *err) {
    json_t *function = field(call, "function");
    field_drop_nulls(call);
    if (!field_require(call, "function", JSON_OBJECT, err) ||
        !field_require(function, "name", JSON_STRING, err))
        return false;
    json_t *given = field(function, "arguments");
    json_t *parsed = json_string_length(given)
                         ? json_parse(json_string_value(given), json_string_length(given), NULL)
                         : json_object();
    const bool is_parsed =
        (!given || json_is_string(given)) && (json_is_object(parsed) || json_is_array(parsed));
    function = json_pack("{sO sO}", "name", field(function, "name"), "arguments",
                         is_parsed ? parsed : given);
    json_decref(parsed);
    return json_object_set_new(call, "function", function) == 0 || fail_no_memory(err);
}

/* OpenAI's older way to write one call. */
static bool move_function_call(json_t *message, struct error *err) {
    json_t *function = field(message, "function_call");
    if (!function)
        return true;
    const bool ok =
        (field(message, "tool_calls") ||
         json_object_set_new(message, "tool_calls", json_array()) == 0) &&
        json_array_append_new(field(message, "tool_calls"),
                              json_pack("{ss sO}", "type", "function", "function", function)) == 0;
    json_object_del(message, "function_call");
    return ok || fail_no_memory(err);
}

/* "reasoning" is vLLM's and OpenRouter's name for "reasoning_content", and "thinking" Ollama's. */
static bool copy_reasoning(json_t *message, struct error *err) {
    if (!field_check(message, "reasoning", JSON_STRING, err) ||
        !field_check(message, "reasoning_content", JSON_STRING, err))
        return false;
    json_t *reasoning = field(message, "reasoning");
    reasoning = json_string_length(reasoning) ? reasoning : field(message, "thinking");
    return !json_string_length(reasoning) || message_reasoning(message) ||
           json_object_set(message, "reasoning_content", reasoning) == 0 || fail_no_memory(err);
}

static bool prepare_message(json_t *message, struct error *err) {
    field_drop_nulls(message);
    if (!field_require(message, "role", JSON_STRING, err) || !refuse_media(message, err) ||
        !join_parts(message, err) || !field_check(message, "tool_calls", JSON_ARRAY, err) ||
        !move_function_call(message, err) || !field_check(message, "name", JSON_STRING, err) ||
        !copy_reasoning(message, err))
        return false;
    if (field_is(message, "role", "developer") &&
        json_object_set_new(message, "role", json_string("system")) != 0)
        return fail_no_memory(err);
    const json_t *calls = field(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++)
        if (!prepare_call(json_array_get(calls, i), err))
            return fail_within(err, "tool_calls[%zu]", i);
    if (json_array_size(calls) == 0) /* templates ask whether the key is there */
        json_object_del(message, "tool_calls");
    return true;
}

static bool join_member(json_t *message, const json_t *earlier, const char *key) {
    const json_t *first = field(earlier, key), *second = field(message, key);
    if (!json_string_length(first))
        return true;
    struct buffer text = {0};
    append_line(&text, true, first);
    append_line(&text, !json_string_length(second), second);
    json_t *joined = text.failed ? NULL : json_stringn(text.data, text.size);
    buffer_free(&text);
    return json_object_set_new(message, key, joined) == 0;
}

/* Some clients send each call of one answer as a message of its own, and its text as another. */
static bool join_answers(json_t *body, struct error *err) {
    enum { MAX_JOINED = 128 }; /* each join copies the text so far */
    json_t *messages = field(body, "messages"), *out = json_array();
    bool ok = true;
    for (size_t i = 0, n_joined = 0; ok && i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i), *next = json_array_get(messages, i + 1);
        json_t *calls = message_calls(message);
        const bool joins = field_is(message, "role", "assistant") &&
                           field_is(next, "role", "assistant") &&
                           (calls || (message_calls(next) && message_is_blank(next))) &&
                           !field(message, "name") && n_joined < MAX_JOINED;
        n_joined = joins ? n_joined + 1 : 0;
        if (!joins)
            ok = json_array_append(out, message) == 0;
        else
            ok = join_member(next, message, "content") &&
                 join_member(next, message, "reasoning_content") &&
                 (!calls ||
                  ((!message_calls(next) || json_array_extend(calls, message_calls(next)) == 0) &&
                   json_object_set(next, "tool_calls", calls) == 0));
    }
    return (json_object_set_new(body, "messages", out) == 0 && ok) || fail_no_memory(err);
}

/* A call that was cut short comes back with arguments that are no object. A template that writes
 * keys and values would fail on it, and then every call of the conversation would be spelled out in
 * a foreign format. */
static bool wrap_broken_arguments(const json_t *message) {
    const json_t *calls = message_calls(message);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *function = field(json_array_get(calls, i), "function");
        json_t *given = field(function, "arguments");
        if (!json_is_object(given) &&
            json_object_set_new(function, "arguments", json_pack("{sO}", "unparsed", given)) != 0)
            return false;
    }
    return true;
}

/* Anthropic's clients put the system message beside the others. */
static bool add_system(json_t *body, struct error *err) {
    json_t *system = field(body, "system");
    if (system && !json_is_string(system) && !json_is_array(system))
        return fail(err, "\"system\" must be a string, or a list of parts");
    if (!json_string_length(system) && !json_array_size(system))
        return true;
    json_t *message = json_pack("{ss sO}", "role", "system", "content", system);
    if (json_array_insert_new(field(body, "messages"), 0, message) != 0)
        return fail_no_memory(err);
    return join_parts(message, err) || fail_within(err, "\"system\"");
}

bool messages_prepare(json_t *body, const struct served *served, const struct tools *tools,
                      struct error *err) {
    const json_t *messages = field(body, "messages");
    if (!field_require(body, "messages", JSON_ARRAY, err))
        return false;
    if (json_array_size(messages) == 0)
        return fail(err, "\"messages\" is empty");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (!prepare_message(message, err))
            return fail_within(err, "messages[%zu]", i);
        if (served->form.format->styles->has_pairs && !wrap_broken_arguments(message))
            return fail_no_memory(err);
    }
    return join_answers(body, err) && add_system(body, err) &&
           (!served->form.has_channels || harmony_messages_prepare(body, tools, err));
}
