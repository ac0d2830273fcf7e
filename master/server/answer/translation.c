#include "master/server/answer/translation.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "master/server/json_build.h"
#include "master/server/request/fields.h"

/* The member that maps what the reader's errors may say to the client's words for it. */
static const char origins_name[] = "origins";
enum { SPELLING_BYTES = 192, MAX_NAME_BYTES = 1024 };

void translation_put(struct translation *t, json_t *object, const char *name, json_t *value) {
    t->failed |= json_object_set_new(object, name, value) != 0;
}

void translation_set(struct translation *t, const char *name, json_t *value) {
    translation_put(t, t->body, name, value);
}

/* It takes both strings over. */
static void note_origin(struct translation *t, json_t *ours, json_t *theirs) {
    translation_put(t, field(t->body, origins_name), json_string_value(ours), theirs);
    json_decref(ours);
}

void translation_take(struct translation *t, const char *name, json_t *value, const char *origin) {
    if (!value) {
        json_object_del(t->body, name);
        return;
    }
    translation_set(t, name, json_incref(value));
    note_origin(t, json_sprintf("\"%s\"", name), json_sprintf("\"%s\"", origin));
}

void translation_set_format(struct translation *t, json_t *format, const char *origin) {
    t->failed |= !format;
    translation_take(t, "response_format", format, origin);
    note_origin(t, json_string("the response's schema"), json_sprintf("\"%s\"", origin));
    json_decref(format);
}

bool translation_keep_model(struct translation *t, struct error *err) {
    if (field(t->from, "model"))
        translation_put(t, t->kept, "model", json_incref(field(t->from, "model")));
    return field_check(t->from, "model", JSON_STRING, err) &&
           (json_string_length(field(t->from, "model")) <= MAX_NAME_BYTES ||
            fail(err, "\"model\" may have %d bytes", MAX_NAME_BYTES));
}

void translation_ask_for_one(struct translation *t) {
    json_object_del(t->body, "n");
    json_object_del(t->body, "n_cmpl");
}

void translation_start_chat(struct translation *t) {
    translation_ask_for_one(t);
    json_object_del(t->body, "system");
    translation_set(t, "messages", json_array());
    translation_set(t, "tools", json_array());
}

static json_t *take_text(struct translation *t, struct buffer *text) {
    t->failed |= text->failed;
    json_t *string = json_build_bytes(buffer_text(text), text->size);
    buffer_free(text);
    return string;
}

/* DeepSeek's and gpt-oss's templates gather all system messages at the start. */
static bool gathers_system_messages(const struct served *served) {
    json_t *probe = json_pack("{s[{ss ss} {ss ss}]}", "messages", "role", "user", "content",
                              "First_text", "role", "system", "content", "Second_text");
    struct buffer text = {0};
    const bool is_rendered =
        probe && api_request_render_chat(served, probe, &text, &(struct error){""});
    const char *second = is_rendered ? strstr(buffer_text(&text), "Second_text") : NULL;
    const bool does = second && strstr(second, "First_text");
    buffer_free(&text);
    json_decref(probe);
    return does;
}

/* Agents add system messages as they go. If those went to the start, each would have the whole
 * prompt computed again, so with such a template they are the user's. */
static void keep_late_system_in_place(struct translation *t) {
    const json_t *messages = field(t->body, "messages");
    bool is_late = false, is_probed = false;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        is_late |= !field_is(message, "role", "system");
        if (!is_late || !field_is(message, "role", "system"))
            continue;
        if (!is_probed && !gathers_system_messages(t->served))
            return;
        is_probed = true;
        translation_put(t, message, "role", json_string("user"));
    }
}

static void end_message(struct translation *t) {
    if (!t->message)
        return;
    const bool is_needless = field_is(t->message, "role", "system") && t->text.size == 0;
    translation_put(t, t->message, "content", take_text(t, &t->text));
    if (t->thinking.size || t->thinking.failed)
        translation_put(t, t->message, "reasoning_content", take_text(t, &t->thinking));
    t->failed |= !is_needless && json_array_append(field(t->body, "messages"), t->message) != 0;
    json_decref(t->message);
    t->message = NULL;
}

void translation_start_message(struct translation *t, const char *role, const char *origin,
                               size_t index) {
    const bool is_answer = strcmp(role, "assistant") == 0;
    t->needs_line_end = true;
    if (is_answer && field_is(t->message, "role", role))
        return;
    end_message(t);
    t->has_answer |= is_answer || strcmp(role, "tool") == 0;
    t->message = json_pack("{ss}", "role", role);
    t->failed |= !t->message;
    note_origin(t, json_sprintf("messages[%zu]", json_array_size(field(t->body, "messages"))),
                index == NO_INDEX ? json_sprintf("\"%s\"", origin)
                                  : json_sprintf("%s[%zu]", origin, index));
}

void translation_start_result(struct translation *t, json_t *id, json_t *name, const char *origin,
                              size_t index) {
    translation_start_message(t, "tool", origin, index);
    if (id)
        translation_put(t, t->message, "tool_call_id", json_incref(id));
    if (name)
        translation_put(t, t->message, "name", json_incref(name));
}

void translation_add_bytes(struct translation *t, const char *text, size_t size) {
    if (size == 0)
        return;
    buffer_append_text(&t->text, t->needs_line_end && t->text.size ? "\n" : "");
    buffer_append(&t->text, text, size);
    t->needs_line_end = !field_is(t->message, "role", "assistant");
}

void translation_add_text(struct translation *t, const json_t *string) {
    translation_add_bytes(t, json_string_value(string), json_string_length(string));
}

void translation_add_thinking(struct translation *t, const char *text, size_t size) {
    buffer_append_text(&t->thinking, t->thinking.size && size ? "\n" : "");
    buffer_append(&t->thinking, text, size);
}

void translation_add_call(struct translation *t, json_t *id, json_t *name, json_t *arguments) {
    if (!field(t->message, "tool_calls"))
        translation_put(t, t->message, "tool_calls", json_array());
    json_t *call = json_pack("{sO* ss s{so so}}", "id", id, "type", "function", "function", "name",
                             name, "arguments", arguments);
    t->failed |= json_array_append_new(field(t->message, "tool_calls"), call) != 0;
}

bool translation_leave_out(struct translation *t, const char *type, struct error *err) {
    if (!t->has_answer)
        return fail(err, "content of the type \"%.40s\" is not supported; only text is", type);
    if (field_is(t->message, "role", "assistant")) /* it would take the note for its own words */
        return true;
    char note[SPELLING_BYTES];
    snprintf(note, sizeof note, "[Left out, since this model reads only text: %.40s]", type);
    translation_add_bytes(t, note, strlen(note));
    return true;
}

void translation_add_tool(struct translation *t, json_t *function, const char *origin,
                          const char *schema_name) {
    json_t *tools = field(t->body, "tools");
    const char *name = json_string_value(field(function, "name"));
    note_origin(t, json_sprintf("tools[%zu]", json_array_size(tools)), json_string(origin));
    note_origin(t, json_sprintf("the parameters of %s", name ? name : ""),
                json_sprintf("%s: \"%s\"", origin, schema_name));
    t->failed |= json_array_append_new(
                     tools, json_pack("{ss so}", "type", "function", "function", function)) != 0;
}

void translation_choose_tool(struct translation *t, json_t *name) {
    translation_set(t, "tool_choice",
                    json_pack("{ss s{so}}", "type", "function", "function", "name", name));
}

/* A stream that broke off may leave an agent with nothing but the thinking, which cannot go on. */
static void end_chat(struct translation *t) {
    if (field_is(t->message, "role", "assistant") && t->text.size == 0 &&
        !field(t->message, "tool_calls") && json_array_size(field(t->body, "messages")) > 0) {
        json_decref(t->message);
        t->message = NULL;
    }
    end_message(t);
    keep_late_system_in_place(t);
    buffer_free(&t->text);
    buffer_free(&t->thinking);
}

bool translation_apply(struct call *call, translator *translate, json_t **kept) {
    struct translation t = {.served = call->served,
                            .from = call->body,
                            .body = json_copy(call->body),
                            .kept = json_object()};
    struct error err;
    translation_set(&t, origins_name, json_object());
    json_object_del(t.body, "messages");
    const bool is_valid = t.failed || translate(&t, &err);
    end_chat(&t);
    json_decref(call->body);
    call->body = t.body;
    if (kept)
        *kept = json_incref(t.kept);
    json_decref(t.kept);
    if (t.failed)
        return call_refuse(call, HTTP_SERVER_ERROR, "out of memory");
    return is_valid || call_refuse(call, HTTP_BAD_REQUEST, "%s", err.message);
}

/* The size of "name" or name[12] at the start of the text, or else of its first word or byte. */
static size_t word_size(const char *text) {
    size_t size = *text == '"';
    while (isalnum((unsigned char)text[size]) || text[size] == '_')
        size++;
    if (*text != '"' && text[size] == '[')
        size += 1 + strspn(text + size + 1, "0123456789");
    size += text[size] == (*text == '"' ? '"' : ']');
    return size ? size : 1;
}

static const char *find_origin(const json_t *origins, const char *text, size_t size) {
    char spelling[SPELLING_BYTES];
    snprintf(spelling, sizeof spelling, "%.*s", (int)size, text);
    return json_string_value(json_object_get(origins, spelling));
}

static void use_clients_words(const json_t *origins, struct error *err) {
    struct buffer text = {0};
    const char *at = err->message;
    size_t size = strcspn(at, ":"); /* the place of the mistake may be a phrase */
    if (!find_origin(origins, at, size))
        size = word_size(at);
    for (; *at; at += size, size = *at ? word_size(at) : 0) {
        const char *theirs = find_origin(origins, at, size);
        buffer_append(&text, theirs ? theirs : at, theirs ? strlen(theirs) : size);
    }
    if (!text.failed)
        error_set(err, "%s", buffer_text(&text));
    buffer_free(&text);
}

bool translation_read(struct api_request *request, const struct served *served, json_t *body,
                      struct error *err) {
    api_request_reader *read =
        field(body, "messages") ? api_request_read_chat : api_request_read_text;
    if (read(request, served, body, err))
        return true;
    use_clients_words(field(body, origins_name), err);
    return false;
}
