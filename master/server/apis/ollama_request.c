/* A request to /api/chat or /api/generate, as a chat or a text. */
#include <stdio.h>

#include "kernels/numbers.h"
#include "master/server/answer/infill.h"
#include "master/server/apis/ollama.h"
#include "master/server/request/fields.h"

/* The others say how to load a model, which the server's flags have settled. */
static void read_options(struct translation *t) {
    static const char *const names[][2] = {{"num_predict", "n_predict"},
                                           {"seed"},
                                           {"stop"},
                                           {"temperature"},
                                           {"top_k"},
                                           {"top_p"},
                                           {"min_p"},
                                           {"typical_p"},
                                           {"mirostat"},
                                           {"repeat_penalty"},
                                           {"repeat_last_n"},
                                           {"presence_penalty"},
                                           {"frequency_penalty"}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        json_t *value = field(field(t->from, "options"), names[i][0]);
        char origin[48];
        snprintf(origin, sizeof origin, "options.%s", names[i][0]);
        if (value)
            translation_take(t, names[i][names[i][1] != NULL], value, origin);
    }
}

static bool read_format(struct translation *t, struct error *err) {
    json_t *format = field(t->from, "format");
    if (json_is_object(format))
        translation_set_format(t, json_pack("{ss sO}", "type", "json_schema", "schema", format),
                               "format");
    else if (field_is(t->from, "format", "json"))
        translation_set_format(t, json_pack("{ss}", "type", "json_object"), "format");
    else if (format && !field_is(t->from, "format", ""))
        return fail(err, "\"format\" must be \"json\", or a JSON schema");
    return true;
}

/* The chat's reader knows it as a flag. */
static bool read_think(struct translation *t, struct error *err) {
    json_t *think = field(t->from, "think");
    if (json_is_string(think))
        translation_take(t, "reasoning_effort", think, "think");
    return !think || json_is_boolean(think) || json_is_string(think) ||
           fail(err, "\"think\" must be true, false, or an effort such as \"low\"");
}

static bool read_settings(struct translation *t, bool is_chat, struct error *err) {
    translation_put(t, t->kept, "is_chat", json_boolean(is_chat));
    if (!field(t->from, "stream"))
        translation_set(t, "stream", json_true());
    translation_ask_for_one(t);
    read_options(t);
    return translation_keep_model(t, err) && field_check(t->from, "options", JSON_OBJECT, err) &&
           read_format(t, err) && read_think(t, err);
}

static bool read_images(struct translation *t, const json_t *holder, struct error *err) {
    return json_array_size(field(holder, "images")) == 0 ||
           translation_leave_out(t, "image", err) || fail_within(err, "\"images\"");
}

static bool read_call(struct translation *t, const json_t *call, struct error *err) {
    const json_t *function = field(call, "function");
    json_t *arguments = field(function, "arguments");
    if (!field_require(call, "function", JSON_OBJECT, err) ||
        !field_check(call, "id", JSON_STRING, err) ||
        !field_require(function, "name", JSON_STRING, err) ||
        (!json_is_string(arguments) && !field_check(function, "arguments", JSON_OBJECT, err)))
        return false;
    translation_add_call(t, field(call, "id"), json_incref(field(function, "name")),
                         arguments ? json_incref(arguments) : json_object());
    return true;
}

static bool read_message(struct translation *t, const json_t *message, size_t index,
                         struct error *err) {
    static const char *const strings[] = {"content", "thinking", "tool_name", "tool_call_id"};
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        if (!field_check(message, strings[i], JSON_STRING, err))
            return false;
    if (!field_require(message, "role", JSON_STRING, err) ||
        !field_check(message, "tool_calls", JSON_ARRAY, err))
        return false;
    if (field_is(message, "role", "tool"))
        translation_start_result(t, field(message, "tool_call_id"), field(message, "tool_name"),
                                 "messages", index);
    else
        translation_start_message(t, json_string_value(field(message, "role")), "messages", index);
    const json_t *thinking = field(message, "thinking"), *calls = field(message, "tool_calls");
    translation_add_thinking(t, json_string_value(thinking), json_string_length(thinking));
    translation_add_text(t, field(message, "content"));
    for (size_t i = 0; i < json_array_size(calls); i++)
        if (!read_call(t, json_array_get(calls, i), err))
            return fail_within(err, "tool_calls[%zu]", i);
    return read_images(t, message, err);
}

bool ollama_translate_chat(struct translation *t, struct error *err) {
    const json_t *messages = field(t->from, "messages");
    translation_start_chat(t);
    translation_take(t, "tools", field(t->from, "tools"), "tools");
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!read_message(t, json_array_get(messages, i), i, err))
            return fail_within(err, "messages[%zu]", i);
    return field_require(t->from, "messages", JSON_ARRAY, err) && read_settings(t, true, err);
}

static bool refuse_others(const json_t *body, struct error *err) {
    /* Editors ask for a raw prompt with this template. */
    if (json_string_length(field(body, "template")) && !field_is(body, "template", "{{ .Prompt }}"))
        return fail(err, "\"template\" is not supported; lay the prompt out, and set \"raw\"");
    if (json_array_size(field(body, "context")))
        return fail(err, "\"context\" is not supported; send the conversation to /api/chat");
    return json_array_size(field(body, "images")) == 0 ||
           fail(err, "\"images\" is not supported; only text is");
}

bool ollama_translate_generate(struct translation *t, struct error *err) {
    const json_t *from = t->from;
    bool is_raw = false;
    if (!refuse_others(from, err) || !field_flag(from, "raw", &is_raw, err) ||
        !field_check(from, "prompt", JSON_STRING, err) ||
        !field_check(from, "system", JSON_STRING, err) ||
        !field_check(from, "suffix", JSON_STRING, err) || !read_settings(t, false, err))
        return false;
    const bool has_suffix = json_string_length(field(from, "suffix")) > 0;
    if (has_suffix || is_raw || json_string_length(field(from, "template"))) {
        if (field(from, "top_logprobs")) /* a text's reader has the count in "logprobs" */
            translation_take(t, "logprobs", field(from, "top_logprobs"), "top_logprobs");
        return !has_suffix || infill_translate_suffix(t, err);
    }
    translation_start_chat(t);
    translation_start_message(t, "system", "system", NO_INDEX);
    translation_add_text(t, field(from, "system"));
    translation_start_message(t, "user", "prompt", NO_INDEX);
    translation_add_text(t, field(from, "prompt"));
    return true;
}
