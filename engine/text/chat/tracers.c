#include "engine/text/chat/tracers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/text/chat/fit.h"
#include "engine/text/chat/thinking.h"

/* Digits come through every filter unchanged. The tracer's index follows these. */
#define LEAD "70613958240917"
enum { INDEX_DIGITS = 10, MAX_NAME_BYTES = 40 };

struct tracer {
    const char *what;
    char name[MAX_NAME_BYTES + 1];
    bool is_found;
};

struct tag {
    char text[sizeof LEAD + 2 * INDEX_DIGITS];
};

static struct tag add_tracer(struct buffer *tracers, const char *what, const json_t *name) {
    struct tag tag;
    snprintf(tag.text, sizeof tag.text, LEAD "%0*zu", INDEX_DIGITS,
             BUFFER_COUNT(tracers, struct tracer));
    struct tracer tracer = {.what = what};
    snprintf(tracer.name, sizeof tracer.name, "%s",
             json_is_string(name) ? json_string_value(name) : "");
    buffer_append(tracers, &tracer, sizeof tracer);
    return tag;
}

static bool append(json_t *string, const char *after) {
    struct buffer text = {0};
    buffer_append(&text, json_string_value(string), json_string_length(string));
    buffer_append_text(&text, after);
    const bool ok = !text.failed && json_string_setn_nocheck(string, text.data, text.size) == 0;
    buffer_free(&text);
    return ok;
}

/* Both ends must arrive, but templates may cut the thinking from an answer that is over. */
static bool trace_content(struct buffer *tracers, json_t *message, bool continues,
                          bool starts_open) {
    static const char what[] = "text of a message with the role";
    const json_t *role = json_object_get(message, "role");
    const struct thinking_span thinking = thinking_find(message, starts_open);
    return message_insert(message, continues ? thinking.start : thinking.end,
                          add_tracer(tracers, what, role).text) &&
           append(json_object_get(message, "content"), add_tracer(tracers, what, role).text);
}

static bool trace_message(struct buffer *tracers, json_t *message, bool continues,
                          bool starts_open) {
    json_t *name = message_speaker(message);
    json_t *reasoning = continues ? message_reasoning(message) : NULL;
    return (!name || append(name, add_tracer(tracers, "the name", name).text)) &&
           (!reasoning || append(reasoning, add_tracer(tracers, "the thinking of the last",
                                                       json_object_get(message, "role"))
                                                .text)) &&
           (message_is_blank(message) || trace_content(tracers, message, continues, starts_open));
}

/* The arguments must arrive, or if there are none, they or the name. */
static bool trace_call(struct buffer *tracers, json_t *function) {
    json_t *name = json_object_get(function, "name");
    json_t *arguments = json_object_get(function, "arguments");
    const struct tag tag = add_tracer(tracers, "a call of", name);
    if (json_is_string(arguments))
        return append(arguments, tag.text);
    if (!json_is_object(arguments))
        return json_object_set_new(function, "arguments", json_pack("[s]", tag.text)) == 0;
    return (json_object_size(arguments) || append(name, tag.text)) &&
           json_object_set_new(arguments, "tracer", json_string(tag.text)) == 0;
}

bool tracers_add(struct buffer *tracers, json_t *chat, bool continues, bool starts_open,
                 struct error *err) {
    bool ok = true;
    size_t message_index, index;
    json_t *message, *item;
    const json_t *messages = json_object_get(chat, "messages");
    json_array_foreach(messages, message_index, message) {
        const bool is_last = message_index + 1 == json_array_size(messages);
        ok = ok && trace_message(tracers, message, continues && is_last, starts_open);
        json_array_foreach(message_calls(message), index, item) {
            ok = ok && trace_call(tracers, json_object_get(item, "function"));
        }
    }
    json_array_foreach(json_object_get(chat, "tools"), index, item) {
        json_t *name = json_object_get(json_object_get(item, "function"), "name");
        ok = ok && append(name, add_tracer(tracers, "the tool", name).text);
    }
    return (ok && !tracers->failed) || fail_no_memory(err);
}

bool tracers_find(struct buffer *tracers, const struct buffer *prompt, struct error *err) {
    struct tracer *all = BUFFER_ITEMS(tracers, struct tracer);
    const size_t count = BUFFER_COUNT(tracers, struct tracer), lead_bytes = strlen(LEAD);
    const char *text = buffer_text(prompt);
    for (size_t i = 0; i + lead_bytes <= prompt->size; i++) {
        if (text[i] != LEAD[0] || memcmp(text + i, LEAD, lead_bytes) != 0)
            continue;
        const char *at = text + i + lead_bytes;
        char digits[INDEX_DIGITS + 1] = "";
        memcpy(digits, at, strnlen(at, INDEX_DIGITS));
        const size_t index = strtoull(digits, NULL, 10);
        if (index < count)
            all[index].is_found = true;
    }
    for (size_t i = 0; i < count; i++)
        if (!all[i].is_found)
            return fail(err, "it leaves out %s \"%s\"", all[i].what, all[i].name);
    return true;
}
