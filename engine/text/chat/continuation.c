#include "engine/text/chat/continuation.h"

#include <string.h>

/* The last space tells whether the template trims messages. */
static const char mark[] = "SHOAL_CONTINUES_HERE ";

static json_t *last_item(const json_t *array) {
    return json_array_get(array, json_array_size(array) - 1);
}

/* A message's content, or the text of its last part; NULL if that is no string. */
static json_t *last_text(const json_t *message) {
    json_t *text = json_object_get(message, "content");
    if (json_is_array(text))
        text = json_object_get(last_item(text), "text");
    return json_is_string(text) ? text : NULL;
}

bool chat_can_continue(const json_t *messages) {
    const json_t *message = last_item(messages);
    const char *role = json_string_value(json_object_get(message, "role"));
    return role && strcmp(role, "assistant") == 0 && last_text(message) &&
           json_array_size(json_object_get(message, "tool_calls")) == 0;
}

json_t *chat_take_last(json_t *messages) {
    json_t *message = last_item(messages), *taken = json_copy(message);
    json_object_del(message, "reasoning_content");
    if (json_object_set_new(taken, "content", json_copy(last_text(message))) == 0 &&
        json_string_set(last_text(message), "") == 0)
        return taken;
    json_decref(taken);
    return NULL;
}

bool chat_mark_end(json_t *messages, struct error *err) {
    json_t *text = last_text(last_item(messages));
    struct buffer marked = {0};
    buffer_append(&marked, json_string_value(text), json_string_length(text));
    buffer_append_text(&marked, mark);
    const bool ok = !marked.failed && json_string_setn_nocheck(text, marked.data, marked.size) == 0;
    buffer_free(&marked);
    return ok || fail_no_memory(err);
}

bool chat_cut_at_mark(struct jinja_output *prompt, struct error *err) {
    const char *text = buffer_text(&prompt->text);
    const char *is_user_text = buffer_text(&prompt->is_user_text);
    const size_t mark_bytes = strlen(mark) - 1;
    size_t end = prompt->text.size;
    while (end >= mark_bytes && memcmp(text + end - mark_bytes, mark, mark_bytes) != 0)
        end--;
    if (end < mark_bytes)
        return fail(err, "it leaves out the assistant's last message, so that cannot be continued");
    const bool is_trimmed = text[end] != ' ' || !is_user_text[end];
    end -= mark_bytes;
    while (is_trimmed && end > 0 && is_user_text[end - 1] && text[end - 1] &&
           strchr(" \t\r\n", text[end - 1]))
        end--;
    buffer_truncate(&prompt->text, end);
    buffer_truncate(&prompt->is_user_text, end);
    return true;
}
