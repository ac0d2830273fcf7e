/* The fits that concern tools, calls and results. */
#include <float.h>
#include <stdlib.h>

#include "engine/text/answer/format.h"
#include "engine/text/chat/fit.h"
#include "kernels/numbers.h"

static const char tools_intro[] = "You can call these functions, which are described in JSON:\n";
static const char spelled_out_example[] =
    CALL_OPEN "\n{\"name\": NAME, \"arguments\": OBJECT}\n" CALL_CLOSE
              "\nIts result comes back between <tool_response> and </tool_response>.";

/* With the fewest digits that keep its numbers. The caller frees it. */
static char *dump_exactly(const json_t *value) {
    for (size_t n_digits = DBL_DIG;; n_digits++) {
        char *json = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(n_digits));
        json_t *read = json ? json_loads(json, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL) : NULL;
        const bool is_exact = json_equal(read, value);
        json_decref(read);
        if (is_exact || n_digits == DBL_DECIMAL_DIG)
            return json;
        free(json);
    }
}

static void append_json(struct buffer *text, const json_t *value) {
    char *json = dump_exactly(value ? value : json_null());
    text->failed |= !json;
    buffer_append_text(text, json ? json : "");
    free(json);
}

/* Of the tool or the call at that place in a list. */
static json_t *function_at(const json_t *list, size_t index) {
    return json_object_get(json_array_get(list, index), "function");
}

static bool spell_out_calls(json_t *message) {
    const json_t *calls = message_calls(message);
    struct buffer text = {0};
    message_append_content(&text, message);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        buffer_printf(&text, "%s" CALL_OPEN "\n{\"name\": ", text.size ? "\n" : "");
        append_json(&text, json_object_get(function_at(calls, i), "name"));
        buffer_append_text(&text, ", \"arguments\": ");
        append_json(&text, json_object_get(function_at(calls, i), "arguments"));
        buffer_append_text(&text, "}\n" CALL_CLOSE);
    }
    json_object_del(message, "tool_calls");
    return message_set_content(message, &text);
}

static bool spell_out_result(json_t *message) {
    struct buffer text = {0};
    buffer_append_text(&text, "<tool_response>\n");
    message_append_content(&text, message);
    buffer_append_text(&text, "\n</tool_response>");
    text.failed |= json_object_set_new(message, "role", json_string("user")) != 0;
    return message_set_content(message, &text);
}

/* "function" is OpenAI's older name for the role, and "ipython" is Llama's. */
static bool has_result_role(const json_t *message) {
    return message_has_role(message, "tool") || message_has_role(message, "function") ||
           message_has_role(message, "ipython");
}

static bool spell_out_all(json_t *chat, bool *has_changed) {
    *has_changed = false;
    size_t index;
    json_t *message;
    json_array_foreach(json_object_get(chat, "messages"), index, message) {
        const bool has_calls = message_calls(message), is_result = has_result_role(message);
        if ((has_calls && !spell_out_calls(message)) || (is_result && !spell_out_result(message)))
            return false;
        *has_changed |= has_calls || is_result;
    }
    return true;
}

bool fit_spell_out_calls(json_t *chat) {
    bool has_changed;
    return spell_out_all(chat, &has_changed) && (!has_changed || fit_join(chat, NULL, "\n"));
}

/* In the first message, since some templates have no system role. */
static bool describe_tools(json_t *chat, const char *outro) {
    const json_t *tools = json_object_get(chat, "tools");
    json_t *first = json_array_get(json_object_get(chat, "messages"), 0);
    struct buffer text = {0};
    buffer_append_text(&text, tools_intro);
    for (size_t i = 0; i < json_array_size(tools); i++) {
        append_json(&text, function_at(tools, i));
        buffer_append_text(&text, "\n");
    }
    buffer_printf(&text, "\nTo call one, write:\n%s\n\n", outro);
    message_append_content(&text, first);
    json_object_del(chat, "tools");
    return message_set_content(first, &text);
}

bool fit_explain_tools(json_t *chat) {
    bool has_changed;
    return !json_object_get(chat, "tools") ||
           (spell_out_all(chat, &has_changed) && describe_tools(chat, spelled_out_example) &&
            fit_join(chat, NULL, "\n"));
}

bool fit_list_tools(json_t *chat) {
    return !json_object_get(chat, "tools") || describe_tools(chat, EXAMPLE_MARK);
}

/* A client that drops the oldest messages leaves such results. */
bool fit_no_lone_results(json_t *chat) {
    bool follows_calls = false;
    size_t index;
    json_t *message;
    json_array_foreach(json_object_get(chat, "messages"), index, message) {
        if (!has_result_role(message))
            follows_calls = message_calls(message);
        else if (!follows_calls && !spell_out_result(message))
            return false;
    }
    return true;
}

bool fit_calls_alone(json_t *chat) {
    json_t *messages = json_object_get(chat, "messages"), *out = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (message_calls(message) && !message_is_blank(message))
            ok = json_array_append_new(out, json_pack("{sO sO}", "role",
                                                      json_object_get(message, "role"), "content",
                                                      json_object_get(message, "content"))) == 0 &&
                 json_object_set_new(message, "content", json_string("")) == 0;
        ok = ok && json_array_append(out, message) == 0;
    }
    return json_object_set_new(chat, "messages", out) == 0 && ok;
}

/* `results` gets a list for each call. A result goes to the call with its id, or else to the one in
 * its own position. Moves `*index` from the message with the calls to the last result. */
static bool sort_results(const json_t *messages, size_t *index, json_t *results) {
    const json_t *calls = message_calls(json_array_get(messages, *index));
    json_t *by_id = json_object();
    bool ok = by_id;
    for (size_t i = 0; ok && i < json_array_size(calls); i++) {
        const char *id = json_string_value(json_object_get(json_array_get(calls, i), "id"));
        ok = json_array_append_new(results, json_array()) == 0 &&
             (!id || json_object_set(by_id, id,
                                     json_object_get(by_id, id) ? json_null() /* it is ambiguous */
                                                                : json_array_get(results, i)) == 0);
    }
    for (size_t n = 0; ok && message_has_role(json_array_get(messages, *index + 1), "tool"); n++) {
        json_t *result = json_array_get(messages, ++*index);
        const char *id = json_string_value(json_object_get(result, "tool_call_id"));
        json_t *own = id ? json_object_get(by_id, id) : NULL;
        json_t *nth = json_array_get(results, min_size(n, json_array_size(results) - 1));
        ok = json_array_append(json_is_array(own) ? own : nth, result) == 0;
    }
    json_decref(by_id);
    return ok;
}

static bool add_each_call(json_t *out, const json_t *messages, size_t *index) {
    json_t *message = json_array_get(messages, *index), *results = json_array();
    const json_t *calls = message_calls(message);
    bool ok = sort_results(messages, index, results);
    for (size_t i = 0; ok && i < json_array_size(calls); i++) {
        json_t *one =
            i ? json_pack("{ss ss}", "role", "assistant", "content", "") : json_copy(message);
        ok = json_array_append_new(out, one) == 0 &&
             json_object_set_new(one, "tool_calls", json_pack("[O]", json_array_get(calls, i))) ==
                 0 &&
             json_array_extend(out, json_array_get(results, i)) == 0;
    }
    json_decref(results);
    return ok;
}

bool fit_one_call(json_t *chat) {
    json_t *messages = json_object_get(chat, "messages"), *out = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(messages); i++)
        ok = message_calls(json_array_get(messages, i))
                 ? add_each_call(out, messages, &i)
                 : json_array_append(out, json_array_get(messages, i)) == 0;
    return json_object_set_new(chat, "messages", out) == 0 && ok;
}

static bool for_each_call(json_t *chat, bool (*change)(json_t *call)) {
    size_t message_index, index;
    json_t *message, *call;
    json_array_foreach(json_object_get(chat, "messages"), message_index, message) {
        json_array_foreach(message_calls(message), index, call) {
            if (!change(call))
                return false;
        }
    }
    return true;
}

static bool dump_arguments(json_t *call) {
    json_t *function = json_object_get(call, "function");
    const json_t *arguments = json_object_get(function, "arguments");
    if (!arguments || json_is_string(arguments))
        return true;
    struct buffer text = {0};
    append_json(&text, arguments);
    json_t *string = text.failed ? NULL : json_string(text.data);
    buffer_free(&text);
    return json_object_set_new(function, "arguments", string) == 0;
}

bool fit_string_arguments(json_t *chat) {
    return for_each_call(chat, dump_arguments);
}

bool fit_null_content(json_t *chat) {
    size_t index;
    json_t *message;
    json_array_foreach(json_object_get(chat, "messages"), index, message) {
        if (message_calls(message) && message_is_blank(message) &&
            json_object_set_new(message, "content", json_null()) != 0)
            return false;
    }
    return true;
}

/* Takes over the value. */
static bool set_default(json_t *object, const char *key, json_t *value) {
    if (json_is_object(object) && !json_object_get(object, key))
        return json_object_set_new(object, key, value) == 0;
    json_decref(value);
    return true;
}

static bool fill_type(json_t *tool_or_call) {
    return set_default(tool_or_call, "type", json_string("function"));
}

static bool fill_function(json_t *function) {
    bool ok = set_default(function, "description", json_string("")) &&
              set_default(function, "parameters", json_pack("{ss}", "type", "object"));
    json_t *parameters = json_object_get(function, "parameters"), *parameter;
    ok = ok && set_default(parameters, "properties", json_object());
    const char *name;
    json_object_foreach(json_object_get(parameters, "properties"), name, parameter) {
        ok = ok && set_default(parameter, "description", json_string(""));
    }
    return ok;
}

bool fit_whole_tools(json_t *chat) {
    const json_t *tools = json_object_get(chat, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (!fill_type(json_array_get(tools, i)) || !fill_function(function_at(tools, i)))
            return false;
    return for_each_call(chat, fill_type);
}
