/* The fits that concern roles and turns. Those for tools are in fit_tools.c. */
#include "engine/text/chat/fit.h"

#include <string.h>

#include "engine/text/chat/thinking.h"
#include "kernels/numbers.h"

static const char paragraph[] = "\n\n";

bool message_has_role(const json_t *message, const char *role) {
    const json_t *own = json_object_get(message, "role");
    return json_string_length(own) == strlen(role) && strcmp(json_string_value(own), role) == 0;
}

json_t *message_calls(const json_t *message) {
    json_t *calls = json_object_get(message, "tool_calls");
    return json_array_size(calls) ? calls : NULL;
}

void message_append_content(struct buffer *text, const json_t *message) {
    const json_t *content = json_object_get(message, "content");
    buffer_append(text, json_string_value(content), json_string_length(content));
}

bool message_set_content(json_t *message, struct buffer *text) {
    json_t *content = text->failed ? NULL : json_stringn_nocheck(buffer_text(text), text->size);
    buffer_free(text);
    return json_object_set_new(message, "content", content) == 0;
}

bool message_insert(json_t *message, size_t offset, const char *text) {
    const json_t *content = json_object_get(message, "content");
    struct buffer whole = {0};
    buffer_append(&whole, json_string_value(content), offset);
    buffer_append_text(&whole, text);
    buffer_append(&whole, json_string_value(content) + offset,
                  json_string_length(content) - offset);
    return message_set_content(message, &whole);
}

static bool is_blank(const json_t *string) {
    return !json_is_string(string) ||
           strspn(json_string_value(string), " \t\r\n") == json_string_length(string);
}

bool message_is_blank(const json_t *message) {
    return is_blank(json_object_get(message, "content"));
}

json_t *message_reasoning(const json_t *message) {
    json_t *reasoning = json_object_get(message, "reasoning_content");
    return is_blank(reasoning) ? NULL : reasoning;
}

json_t *message_speaker(const json_t *message) {
    json_t *name = json_object_get(message, "name");
    const bool speaks = message_has_role(message, "user") || message_has_role(message, "system") ||
                        message_has_role(message, "assistant");
    return speaks && !is_blank(name) && !message_is_blank(message) ? name : NULL;
}

/* After an answer's thinking, which the template may cut off. */
static bool spell_out_name(json_t *message, bool starts_open) {
    const char *name = json_string_value(message_speaker(message));
    if (!name)
        return true;
    size_t offset = thinking_find(message, starts_open).end;
    if (offset)
        offset += strspn(json_string_value(json_object_get(message, "content")) + offset, "\n");
    return message_insert(message, offset, ": ") && message_insert(message, offset, name) &&
           json_object_del(message, "name") == 0;
}

static bool can_join(const json_t *message, const json_t *next, const char *role) {
    return json_equal(json_object_get(message, "role"), json_object_get(next, "role")) &&
           (!role || message_has_role(message, role)) && !message_calls(message) &&
           !message_has_role(message, "tool");
}

bool fit_join(json_t *chat, const char *role, const char *separator) {
    json_t *messages = json_object_get(chat, "messages"), *joined = json_array();
    struct buffer text = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (text.size && json_string_length(json_object_get(message, "content")))
            buffer_append_text(&text, separator);
        message_append_content(&text, message);
        if (!can_join(message, json_array_get(messages, i + 1), role))
            ok = message_set_content(message, &text) && json_array_append(joined, message) == 0;
    }
    return json_object_set_new(chat, "messages", joined) == 0 && ok;
}

static bool give_system_to_user(json_t *chat, size_t first) {
    const json_t *messages = json_object_get(chat, "messages");
    bool has_changed = false;
    for (size_t i = first; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (!message_has_role(message, "system"))
            continue;
        if (json_object_set_new(message, "role", json_string("user")) != 0)
            return false;
        has_changed = true;
    }
    return !has_changed || fit_join(chat, "user", paragraph);
}

static size_t count_leading_system(const json_t *messages) {
    size_t count = 0;
    while (message_has_role(json_array_get(messages, count), "system"))
        count++;
    return count;
}

static bool no_system(json_t *chat) {
    return give_system_to_user(chat, 0);
}

/* They stay in their place, which keeps their meaning and the cached start of the prompt. */
static bool no_late_system(json_t *chat) {
    return give_system_to_user(chat, count_leading_system(json_object_get(chat, "messages")));
}

static bool one_system(json_t *chat) {
    return fit_join(chat, "system", paragraph);
}

/* The last message stays, since it may be continued. */
static bool no_empty_answers(json_t *chat) {
    json_t *messages = json_object_get(chat, "messages"), *kept = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (!message_has_role(message, "assistant") || !message_is_blank(message) ||
            message_calls(message) || i + 1 == json_array_size(messages))
            ok = json_array_append(kept, message) == 0;
    }
    return json_object_set_new(chat, "messages", kept) == 0 && ok;
}

static bool alternate(json_t *chat) {
    return fit_join(chat, "user", paragraph) && fit_join(chat, "assistant", paragraph);
}

static bool user_first(json_t *chat) {
    json_t *messages = json_object_get(chat, "messages");
    const size_t first = count_leading_system(messages);
    return message_has_role(json_array_get(messages, first), "user") ||
           json_array_insert_new(messages, first,
                                 json_pack("{ss ss}", "role", "user", "content", "")) == 0;
}

/* Mistral's templates count neither calls nor results as turns, and refuse an empty answer. */
static bool pad_turns(json_t *chat) {
    json_t *messages = json_object_get(chat, "messages"), *out = json_array();
    bool ok = true, is_users_turn = true;
    for (size_t i = 0; ok && i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        const bool is_user = message_has_role(message, "user");
        if (is_user || (message_has_role(message, "assistant") && !message_calls(message))) {
            ok = is_user == is_users_turn ||
                 json_array_append_new(out,
                                       json_pack("{ss ss}", "role", is_user ? "assistant" : "user",
                                                 "content", " ")) == 0;
            is_users_turn = !is_user;
        }
        ok = ok && json_array_append(out, message) == 0;
    }
    return json_object_set_new(chat, "messages", out) == 0 && ok;
}

static bool move_reasoning(json_t *chat, unsigned fits) {
    size_t index;
    json_t *message;
    json_array_foreach(json_object_get(chat, "messages"), index, message) {
        json_t *reasoning = message_reasoning(message), *text = json_object_get(message, "content");
        if (!reasoning)
            continue;
        json_t *moved = fits & FIT_THINKING_PARTS
                            ? json_pack("[{ss sO} {ss so}]", "type", "thinking", "thinking",
                                        reasoning, "type", "text", "text",
                                        json_is_string(text) ? json_incref(text) : json_string(""))
                            : json_incref(reasoning);
        const char *key = fits & FIT_THINKING_PARTS ? "content"
                          : fits & FIT_AS_THINKING  ? "thinking"
                                                    : "reasoning";
        if (json_object_set_new(message, key, moved) != 0)
            return false;
    }
    return true;
}

static bool wrap_in_parts(json_t *chat, const char *role) {
    size_t index;
    json_t *message;
    json_array_foreach(json_object_get(chat, "messages"), index, message) {
        json_t *content = json_object_get(message, "content");
        if (message_has_role(message, role) && json_is_string(content) &&
            json_object_set_new(message, "content",
                                json_pack("[{ss sO}]", "type", "text", "text", content)) != 0)
            return false;
    }
    return true;
}

static bool change_each(json_t *chat, bool (*change)(json_t *, bool), bool starts_open) {
    size_t index;
    json_t *message;
    json_array_foreach(json_object_get(chat, "messages"), index, message) {
        if (!message_is_blank(message) && !change(message, starts_open))
            return false;
    }
    return true;
}

bool chat_fit(json_t *chat, unsigned fits) {
    /* In this order, since each may leave work for a later one. Up to the last of them, all content
     * is a string. */
    static const struct {
        enum fit fit;
        chat_fitter *apply;
    } fitters[] = {
        {FIT_EXPLAIN_TOOLS, fit_explain_tools},
        {FIT_LIST_TOOLS, fit_list_tools},
        {FIT_SPELL_OUT_CALLS, fit_spell_out_calls},
        {FIT_NO_SYSTEM, no_system},
        {FIT_NO_LATE_SYSTEM, no_late_system},
        {FIT_ONE_SYSTEM, one_system},
        {FIT_NO_LONE_RESULTS, fit_no_lone_results},
        {FIT_NO_EMPTY_ANSWERS, no_empty_answers},
        {FIT_ALTERNATE, alternate},
        {FIT_USER_FIRST, user_first},
        {FIT_CALLS_ALONE, fit_calls_alone},
        {FIT_ONE_CALL, fit_one_call},
        {FIT_PAD_TURNS, pad_turns},
        {FIT_SHORT_IDS, fit_short_ids},
        {FIT_NAMED_IDS, fit_named_ids},
        {FIT_STRING_ARGUMENTS, fit_string_arguments},
        {FIT_WHOLE_TOOLS, fit_whole_tools},
        {FIT_NULL_CONTENT, fit_null_content},
    };
    static const struct {
        enum fit fit;
        const char *role;
    } parts[] = {{FIT_SYSTEM_PARTS, "system"},
                 {FIT_USER_PARTS, "user"},
                 {FIT_ASSISTANT_PARTS, "assistant"},
                 {FIT_RESULT_PARTS, "tool"}};
    const bool starts_open = fits & FIT_OPEN_THINKING;
    bool ok = !(fits & FIT_SPELL_OUT_NAMES) || change_each(chat, spell_out_name, starts_open);
    for (size_t i = 0; ok && i < COUNT_OF(fitters); i++)
        ok = !(fits & fitters[i].fit) || fitters[i].apply(chat);
    ok = ok && change_each(chat, thinking_veil_mentions, starts_open);
    if (fits & (FIT_AS_REASONING | FIT_AS_THINKING | FIT_THINKING_PARTS))
        ok = ok && move_reasoning(chat, fits);
    for (size_t i = 0; ok && i < COUNT_OF(parts); i++)
        ok = !(fits & parts[i].fit) || wrap_in_parts(chat, parts[i].role);
    return ok;
}
