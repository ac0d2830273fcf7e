/* What gpt-oss's template needs of messages and tools, beyond the fits that any template may get.
 */
#include <stdlib.h>
#include <string.h>

#include "engine/text/answer/message.h"
#include "engine/text/chat/fit.h"
#include "master/server/request/parts.h"

static void append_paragraph(struct buffer *text, const char *more, size_t size) {
    buffer_append_text(text, text->size && size ? "\n\n" : "");
    buffer_append(text, more, size);
}

/* The template refuses text that quotes a header, unless something parts its markers. */
static bool set_text(json_t *message, const char *key, const struct buffer *text) {
    const size_t marker_size = strlen(HARMONY_MESSAGE);
    struct buffer parted = {.failed = text->failed};
    for (size_t i = 0; i < text->size; i++) {
        if (strncmp(text->data + i, HARMONY_MESSAGE, marker_size) == 0)
            buffer_append_text(&parted, "\u200B");
        buffer_append(&parted, text->data + i, 1);
    }
    json_t *string = parted.failed ? NULL : json_stringn(buffer_text(&parted), parted.size);
    buffer_free(&parted);
    return json_object_set_new(message, key, string) == 0;
}

/* Content may come back as `reasoning_format: none` left it. Beside a call the template takes
 * thinking or content but not both, and writes either as thinking. */
static bool prepare_answer(json_t *message) {
    const json_t *content = field(message, "content"), *own = field(message, "reasoning_content");
    own = own ? own : field(message, "thinking");
    const bool has_channels =
        strncmp(json_string_value(content), HARMONY_CHANNEL, strlen(HARMONY_CHANNEL)) == 0;
    const struct answer_form form = {.splits_thinking = true, .has_channels = true};
    struct chat_message parts = {.form = has_channels ? &form : &(struct answer_form){0}};
    buffer_append(&parts.thinking, json_string_value(own), json_string_length(own));
    chat_message_add(&parts, json_string_value(content), json_string_length(content));
    chat_message_end(&parts);
    if (parts.thinking.size && field(message, "tool_calls")) {
        append_paragraph(&parts.thinking, parts.content.data, parts.content.size);
        buffer_truncate(&parts.content, 0);
    }
    json_object_del(message, "thinking");
    json_object_del(message, "reasoning_content");
    const bool ok = !chat_message_has_failed(&parts) &&
                    set_text(message, "content", &parts.content) &&
                    (!parts.thinking.size || set_text(message, "thinking", &parts.thinking));
    chat_message_clear(&parts);
    return ok;
}

/* The template reads only a system message that comes first. */
static bool add_instructions(json_t *out, const json_t *messages) {
    struct buffer text = {0};
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i), *content = field(message, "content");
        if (!field_is(message, "role", "system"))
            continue;
        const json_t *name = message_speaker(message);
        if (name) {
            append_paragraph(&text, json_string_value(name), json_string_length(name));
            buffer_append_text(&text, ": ");
            message_append_content(&text, message);
        } else {
            append_paragraph(&text, json_string_value(content), json_string_length(content));
        }
    }
    const bool is_needed = text.size || field_is(json_array_get(messages, 0), "role", "system");
    const bool ok =
        !text.failed &&
        (!is_needed || json_array_append_new(out, json_pack("{ss ss%}", "role", "system", "content",
                                                            buffer_text(&text), text.size)) == 0);
    buffer_free(&text);
    return ok;
}

/* Beside a call, content would be written as thinking, which the template drops once a later
 * message has answered. So there it becomes a message of its own. */
static bool add_answer(json_t *out, json_t *message, bool is_answered) {
    if (is_answered && message_calls(message) && !message_is_blank(message)) {
        json_t *text = json_pack("{ss sO sO*}", "role", "assistant", "content",
                                 field(message, "content"), "name", field(message, "name"));
        if (json_array_append_new(out, text) != 0 || !prepare_answer(text) ||
            json_object_set_new(message, "content", json_string("")) != 0)
            return false;
        if (message_is_blank(text)) /* it held only thinking */
            json_array_remove(out, json_array_size(out) - 1);
    }
    return prepare_answer(message) && json_array_append(out, message) == 0;
}

/* Of the last message from the assistant that makes no call; 0 if there is none. */
static size_t find_last_answer(const json_t *messages) {
    size_t last = 0;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        last = field_is(message, "role", "assistant") && !message_calls(message) ? i : last;
    }
    return last;
}

/* The template adds these to strings without a check: a tool's description, and the default of a
 * parameter that has alternatives. */
static bool prepare_tool(json_t *function) {
    bool ok = field(function, "description") ||
              json_object_set_new(function, "description", json_string("")) == 0;
    const char *name;
    json_t *parameter;
    json_object_foreach(field(field(function, "parameters"), "properties"), name, parameter) {
        const json_t *value = json_object_get(parameter, "default");
        if (!value || json_is_string(value) ||
            (!field(parameter, "enum") && !field(parameter, "oneOf")))
            continue;
        char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        ok = ok && json_object_set_new(parameter, "default", json_string(text)) == 0;
        free(text);
    }
    return ok;
}

bool harmony_messages_prepare(json_t *body, const struct tools *tools, struct error *err) {
    json_t *messages = field(body, "messages"), *out = json_array();
    bool ok = add_instructions(out, messages);
    const size_t last_answer = find_last_answer(messages);
    for (size_t i = 0; ok && i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (field_is(message, "role", "assistant"))
            ok = add_answer(out, message, i < last_answer);
        else if (!field_is(message, "role", "system"))
            ok = json_array_append(out, message) == 0;
    }
    for (size_t i = 0; ok && i < json_array_size(tools->all); i++)
        ok = prepare_tool(field(json_array_get(tools->all, i), "function"));
    return (json_object_set_new(body, "messages", out) == 0 && ok) || fail_no_memory(err);
}
