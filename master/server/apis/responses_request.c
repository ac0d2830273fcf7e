/* A request to /v1/responses, as a chat. */
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "kernels/numbers.h"
#include "master/server/apis/responses.h"
#include "master/server/json_build.h"
#include "master/server/request/fields.h"

enum { MAX_ECHO_BYTES = 256 << 10 }; /* it stays in memory while the request waits and runs */

static void add_json(struct translation *t, const json_t *value) {
    struct buffer text = {0};
    json_build_dump(&text, value, 0);
    translation_add_bytes(t, text.data, text.size);
    t->failed |= text.failed;
    buffer_free(&text);
}

static bool read_part(struct translation *t, const json_t *part, struct error *err) {
    if (!field_require(part, "type", JSON_STRING, err))
        return false;
    const bool is_refusal = field_is(part, "type", "refusal");
    if (!is_refusal && !field_is(part, "type", "input_text") &&
        !field_is(part, "type", "output_text") && !field_is(part, "type", "text"))
        return translation_leave_out(t, json_string_value(field(part, "type")), err);
    const char *member = is_refusal ? "refusal" : "text";
    translation_add_text(t, field(part, member));
    return field_require(part, member, JSON_STRING, err);
}

static bool read_parts(struct translation *t, const json_t *item, const char *name,
                       struct error *err) {
    const json_t *parts = field(item, name);
    if (!json_is_string(parts) && !json_is_array(parts))
        return fail(err, "\"%s\" must be a string, or a list of parts", name);
    translation_add_text(t, parts);
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (!read_part(t, json_array_get(parts, i), err))
            return fail_within(err, "%s[%zu]", name, i);
    return true;
}

static bool read_message(struct translation *t, const json_t *item, size_t index,
                         struct error *err) {
    const bool is_system = field_is(item, "role", "system") || field_is(item, "role", "developer");
    if (!is_system && !field_is(item, "role", "user") && !field_is(item, "role", "assistant"))
        return fail(err, "\"role\" must be \"user\", \"assistant\", \"system\" or \"developer\"");
    translation_start_message(t, is_system ? "system" : json_string_value(field(item, "role")),
                              "input", index);
    return read_parts(t, item, "content", err);
}

/* These two say whether they found any. */
static bool add_thinking_parts(struct translation *t, const json_t *parts) {
    const size_t size_before = t->thinking.size;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *text = field(json_array_get(parts, i), "text");
        translation_add_thinking(t, json_string_value(text), json_string_length(text));
    }
    return t->thinking.size > size_before;
}

static bool add_sealed_thinking(struct translation *t, const json_t *sealed) {
    const char *text = json_string_value(sealed);
    if (!text || strncmp(text, SEAL_START, strlen(SEAL_START)) != 0)
        return false;
    text += strlen(SEAL_START);
    struct buffer plain = {0};
    size_t size = strlen(text);
    unsigned char *bytes = buffer_extend(&plain, size + 1);
    const bool is_ours = bytes && sodium_base642bin(bytes, size, text, size, NULL, &size, NULL,
                                                    sodium_base64_VARIANT_ORIGINAL) == 0;
    if (is_ours)
        translation_add_thinking(t, plain.data, size);
    t->failed |= plain.failed;
    buffer_free(&plain);
    return is_ours;
}

static bool read_reasoning(struct translation *t, const json_t *item, size_t index,
                           struct error *err) {
    translation_start_message(t, "assistant", "input", index);
    if (!add_thinking_parts(t, field(item, "content")) &&
        !add_sealed_thinking(t, field(item, "encrypted_content")))
        add_thinking_parts(t, field(item, "summary"));
    return field_check(item, "content", JSON_ARRAY, err) &&
           field_check(item, "summary", JSON_ARRAY, err) &&
           field_check(item, "encrypted_content", JSON_STRING, err);
}

/* As the model wrote them, so that its answer is found in the cache. */
static json_t *arguments_of(const struct tool_kind *kind, json_t *given) {
    if (kind == function_kind)
        return json_incref(given);
    if (kind == custom_kind)
        return json_pack("{sO}", "input", given);
    json_t *arguments = json_copy(given), *value;
    json_t *implied = kind->implied ? json_loads(kind->implied, 0, NULL) : NULL;
    const char *name;
    field_drop_nulls(arguments);
    json_object_foreach(implied, name, value) {
        if (json_equal(value, field(arguments, name)))
            json_object_del(arguments, name);
    }
    json_decref(implied);
    return arguments;
}

static bool read_call(struct translation *t, const struct tool_kind *kind, const json_t *item,
                      size_t index, struct error *err) {
    const bool is_named = kind == function_kind || kind == custom_kind;
    if (!field_check(item, "call_id", JSON_STRING, err) ||
        (is_named && !field_require(item, "name", JSON_STRING, err)) ||
        !field_check(item, "namespace", JSON_STRING, err) ||
        !field_require(item, kind->member, is_named ? JSON_STRING : JSON_OBJECT, err))
        return false;
    translation_start_message(t, "assistant", "input", index);
    translation_add_call(t, field(item, "call_id"),
                         responses_function_name(kind, item, field(item, "namespace")),
                         arguments_of(kind, field(item, kind->member)));
    return true;
}

static bool read_more_tools(struct translation *t, const json_t *item, size_t index,
                            struct error *err) {
    char origin[48];
    snprintf(origin, sizeof origin, "input[%zu]: tools", index);
    return field_require(item, "tools", JSON_ARRAY, err) &&
           responses_add_tools(t, field(item, "tools"), origin, err);
}

/* The tools join the others, so the result only names them. */
static bool read_found_tools(struct translation *t, const json_t *item, size_t index,
                             struct error *err) {
    const json_t *tools = field(t->body, "tools");
    const size_t first = json_array_size(tools);
    if (!read_more_tools(t, item, index, err))
        return false;
    const char *text = first < json_array_size(tools) ? "These tools can now be called:"
                                                      : "No further tools were found.";
    translation_add_bytes(t, text, strlen(text));
    for (size_t i = first; i < json_array_size(tools); i++)
        translation_add_text(t, field(field(json_array_get(tools, i), "function"), "name"));
    return true;
}

static bool read_result(struct translation *t, const struct tool_kind *kind, const json_t *item,
                        size_t index, struct error *err) {
    const char *id_name = field(item, "call_id") ? "call_id" : "id"; /* a local shell's has that */
    const json_t *output = field(item, "output");
    if (!field_check(item, id_name, JSON_STRING, err))
        return false;
    translation_start_result(t, field(item, id_name), NULL, "input", index);
    if (kind == search_kind)
        return read_found_tools(t, item, index, err);
    if (kind == function_kind || kind == custom_kind || json_is_string(output))
        return read_parts(t, item, "output", err);
    if (output)
        add_json(t, output);
    else
        translation_add_text(t, field(item, "status"));
    return true;
}

static bool is_hosted_work(const char *type) {
    const size_t size = strlen(type), end_size = strlen("_call");
    return strncmp(type, "mcp_", strlen("mcp_")) == 0 ||
           (size > end_size && strcmp(type + size - end_size, "_call") == 0);
}

static bool read_item(struct translation *t, const json_t *item, size_t index, struct error *err) {
    const bool is_bare_id = !field(item, "type") && !field(item, "role") && field(item, "id");
    if (is_bare_id || field_is(item, "type", "item_reference"))
        return fail(err, "this server stores no items to refer to; send the item itself, as "
                         "clients do with \"store\": false");
    if (!field(item, "type") || field_is(item, "type", "message"))
        return read_message(t, item, index, err);
    if (field_is(item, "type", "reasoning"))
        return read_reasoning(t, item, index, err);
    if (tool_kind_of_call(item))
        return read_call(t, tool_kind_of_call(item), item, index, err);
    if (tool_kind_of_result(item))
        return read_result(t, tool_kind_of_result(item), item, index, err);
    if (field_is(item, "type", "additional_tools"))
        return read_more_tools(t, item, index, err);
    if (!field_check(item, "type", JSON_STRING, err))
        return false;
    const char *type = json_string_value(field(item, "type"));
    return is_hosted_work(type) ||
           fail(err, "an item of the type \"%.40s\" is not supported", type);
}

static bool read_input(struct translation *t, struct error *err) {
    const json_t *input = field(t->from, "input");
    translation_start_message(t, "system", "instructions", NO_INDEX);
    translation_add_text(t, field(t->from, "instructions"));
    if (json_is_string(input)) {
        translation_start_message(t, "user", "input", NO_INDEX);
        translation_add_text(t, input);
    } else if (json_array_size(input) == 0) {
        return fail(err, "\"input\" must be a string, or a list of at least one item");
    }
    for (size_t i = 0; i < json_array_size(input); i++)
        if (!read_item(t, json_array_get(input, i), i, err))
            return fail_within(err, "input[%zu]", i);
    translation_take(t, "messages", field(t->body, "messages"), "input");
    return field_check(t->from, "instructions", JSON_STRING, err);
}

static bool includes(const json_t *body, const char *what) {
    for (size_t i = 0; i < json_array_size(field(body, "include")); i++) {
        const char *item = json_string_value(json_array_get(field(body, "include"), i));
        if (item && strcmp(item, what) == 0)
            return true;
    }
    return false;
}

static bool refuse_others(const json_t *body, struct error *err) {
    static const char send_all[] = "this server stores no responses, so send the whole "
                                   "conversation in \"input\", as clients do with \"store\": false";
    static const char *const others[][2] = {
        {"previous_response_id", send_all},
        {"conversation", send_all},
        {"prompt", "put its text in \"instructions\""},
        {"background", "wait for the reply, or stream it"},
        {"top_logprobs", "ask /v1/chat/completions for them"},
    };
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        const json_t *value = field(body, others[i][0]);
        if (json_is_true(value) || json_string_length(value) || json_object_size(value) ||
            json_number_value(value) > 0)
            return fail(err, "\"%s\" is not supported; %s", others[i][0], others[i][1]);
    }
    return !includes(body, "message.output_text.logprobs") ||
           fail(err, "\"include\" cannot have logprobs; ask /v1/chat/completions for them");
}

static bool read_format(struct translation *t, struct error *err) {
    json_t *format = field(field(t->from, "text"), "format");
    if (field_is(format, "type", "json_schema") && !field(format, "schema"))
        return fail(err, "\"text.format\" lacks its \"schema\"");
    if (format)
        translation_set_format(t, json_incref(format), "text.format");
    return field_check(t->from, "text", JSON_OBJECT, err);
}

/* The copies are deep, since making the prompt may change the tools. */
static void keep_for_reply(struct translation *t) {
    static const char *const names[] = {
        "instructions", "max_output_tokens", "metadata", "parallel_tool_calls", "prompt_cache_key",
        "reasoning",    "temperature",       "text",     "tool_choice",         "tools",
        "top_p",        "truncation",        "user"};
    json_t *echo =
        json_pack("{sb ss s[]}", "parallel_tool_calls", true, "tool_choice", "auto", "tools");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const json_t *value = field(t->from, names[i]);
        if (value && json_dumpb(value, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY) <= MAX_ECHO_BYTES)
            translation_put(t, echo, names[i], json_deep_copy(value));
    }
    const json_t *reasoning = field(t->from, "reasoning");
    translation_put(t, t->kept, "echo", echo);
    translation_put(
        t, t->kept, "summarises",
        json_boolean(field(reasoning, "summary") && !field_is(reasoning, "summary", "none")));
    translation_put(t, t->kept, "seals",
                    json_boolean(includes(t->from, "reasoning.encrypted_content")));
}

bool responses_translate(struct translation *t, struct error *err) {
    const json_t *from = t->from;
    translation_start_chat(t);
    translation_put(t, t->kept, "tools", json_object());
    keep_for_reply(t);
    if (field(from, "max_output_tokens"))
        translation_take(t, "max_tokens", field(from, "max_output_tokens"), "max_output_tokens");
    return refuse_others(from, err) && field_check(from, "tools", JSON_ARRAY, err) &&
           field_check(from, "reasoning", JSON_OBJECT, err) &&
           field_check(from, "include", JSON_ARRAY, err) &&
           responses_add_tools(t, field(from, "tools"), "tools", err) && read_input(t, err) &&
           responses_read_tool_choice(t, err) && read_format(t, err);
}
