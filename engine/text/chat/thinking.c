#include "engine/text/chat/thinking.h"

#include <string.h>

#include "engine/text/answer/harmony.h"
#include "engine/text/chat/fit.h"
#include "kernels/numbers.h"

/* Goes inside a marker. Digits come through every filter unchanged. */
static const char veil[] = "48291736505162738490";

static const struct thinking_markers all_markers[] = {
    {.open = THINK_OPEN, .close = THINK_CLOSE, .gap = "\n\n"},
    {.open = "[THINK]", .close = "[/THINK]", .gap = ""},
    {.open = "<seed:think>", .close = "</seed:think>", .gap = ""},
    {.open = "<|channel>thought", .close = "<channel|>", .gap = "", .cut = "<|channel>"},
};
#define END_OF_MARKERS (all_markers + COUNT_OF(all_markers))

const struct thinking_markers *thinking_known_markers(const struct chat_template *chat) {
    for (const struct thinking_markers *m = all_markers; m < END_OF_MARKERS; m++)
        if (chat_template_mentions(chat, m->close))
            return m;
    return all_markers;
}

static size_t count_last_spaces(const struct buffer *text) {
    size_t count = 0;
    while (count < text->size && strchr(" \n", text->data[text->size - count - 1]))
        count++;
    return count;
}

/* Apart from space, and in the template's own text. */
static bool ends_with(const struct jinja_output *prompt, const char *marker) {
    const size_t end = prompt->text.size - count_last_spaces(&prompt->text), size = strlen(marker);
    return end >= size && memcmp(prompt->text.data + end - size, marker, size) == 0 &&
           !memchr(prompt->is_user_text.data + end - size, 1, size);
}

/* Says whose the text is that was appended last. */
static bool attribute(struct jinja_output *prompt, bool is_user_text) {
    while (prompt->is_user_text.size < prompt->text.size && !prompt->is_user_text.failed)
        BUFFER_PUSH(&prompt->is_user_text, uint8_t, is_user_text);
    return !(prompt->text.failed || prompt->is_user_text.failed);
}

static bool close_with(const struct chat_template *chat, const struct thinking_markers *m,
                       struct jinja_output *prompt) {
    const bool is_open = ends_with(prompt, m->open);
    const bool model_may_open = !chat_template_mentions(chat, "enable_thinking") &&
                                chat_template_mentions(chat, m->close) &&
                                !ends_with(prompt, m->close);
    if (!is_open && !model_may_open)
        return false;
    buffer_append_text(&prompt->text, is_open ? "" : m->open);
    const size_t n_written = min_size(count_last_spaces(&prompt->text), strlen(m->gap));
    buffer_printf(&prompt->text, "%s%s%s", m->gap + n_written, m->close, m->gap);
    return true;
}

static void close_thinking(const struct chat_template *chat, struct jinja_output *prompt) {
    bool is_closed = close_with(chat, chat_template_form(chat).markers, prompt);
    for (const struct thinking_markers *m = all_markers; m < END_OF_MARKERS && !is_closed; m++)
        is_closed = close_with(chat, m, prompt);
}

bool thinking_skip(const struct chat_template *chat, const struct chat_request *request,
                   struct jinja_output *prompt, struct error *err) {
    if (!chat_template_uses_harmony(chat))
        close_thinking(chat, prompt);
    else if (json_array_size(request->tools) == 0) /* a call needs the choice of a channel */
        buffer_append_text(&prompt->text, HARMONY_CHANNEL "final" HARMONY_MESSAGE);
    return attribute(prompt, false) || fail_no_memory(err);
}

bool thinking_is_open(const struct jinja_output *prompt) {
    for (const struct thinking_markers *m = all_markers; m < END_OF_MARKERS; m++)
        if (ends_with(prompt, m->open))
            return true;
    return false;
}

static bool starts_with(const char *text, const char *marker) {
    return *text == *marker && strncmp(text, marker, strlen(marker)) == 0;
}

/* NULL if no closing marker starts there. */
static const struct thinking_markers *closed_at(const char *text) {
    for (const struct thinking_markers *m = all_markers; m < END_OF_MARKERS; m++)
        if (starts_with(text, m->close))
            return m;
    return NULL;
}

struct thinking_span thinking_find(const json_t *message, bool starts_open) {
    const json_t *content = json_object_get(message, "content");
    const char *text = json_string_value(content);
    if (!message_has_role(message, "assistant"))
        return (struct thinking_span){0};
    size_t at = 0;
    while (at < json_string_length(content) && !closed_at(text + at))
        at++;
    const struct thinking_markers *m = closed_at(text + at);
    if (!m)
        return (struct thinking_span){0};
    const size_t first = strspn(text, " \t\r\n"), end = at + strlen(m->close);
    if (starts_with(text + first, m->open))
        return (struct thinking_span){.start = first + strlen(m->open), .end = end};
    /* Models do not end their thinking after a space or a quote, as a sentence has a marker. */
    const bool is_mention = message_reasoning(message) || (at > 0 && strchr(" `'\"", text[at - 1]));
    return (struct thinking_span){.end = starts_open && !is_mention ? end : 0};
}

/* Whether a template may cut an answer at a text that starts with this byte and goes on so. */
static bool is_cut(char first, const char *rest) {
    for (const struct thinking_markers *m = all_markers; m < END_OF_MARKERS; m++)
        if ((first == *m->close && starts_with(rest, m->close + 1)) ||
            (m->cut && first == *m->cut && starts_with(rest, m->cut + 1)))
            return true;
    return false;
}

bool thinking_veil_mentions(json_t *message, bool starts_open) {
    if (!message_has_role(message, "assistant"))
        return true;
    const json_t *content = json_object_get(message, "content");
    const char *text = json_string_value(content);
    const size_t size = json_string_length(content);
    struct buffer veiled = {0};
    size_t n_copied = 0;
    for (size_t at = thinking_find(message, starts_open).end; at < size; at++)
        if (is_cut(text[at], text + at + 1)) {
            buffer_append(&veiled, text + n_copied, at + 1 - n_copied);
            buffer_append_text(&veiled, veil);
            n_copied = at + 1;
        }
    if (n_copied == 0)
        return true;
    buffer_append(&veiled, text + n_copied, size - n_copied);
    return message_set_content(message, &veiled);
}

static void cut_prompt(struct jinja_output *prompt, size_t size) {
    buffer_truncate(&prompt->text, size);
    buffer_truncate(&prompt->is_user_text, size);
}

void thinking_unveil(struct jinja_output *prompt) {
    size_t n_kept = 0;
    for (size_t at = 0; at < prompt->text.size; at++, n_kept++) {
        prompt->text.data[n_kept] = prompt->text.data[at];
        prompt->is_user_text.data[n_kept] = prompt->is_user_text.data[at];
        const char *next = prompt->text.data + at + 1;
        if (starts_with(next, veil) && is_cut(next[-1], next + strlen(veil)))
            at += strlen(veil);
    }
    cut_prompt(prompt, n_kept);
}

static void drop_last(struct jinja_output *prompt, const char *marker) {
    if (ends_with(prompt, marker))
        cut_prompt(prompt, prompt->text.size - count_last_spaces(&prompt->text) - strlen(marker));
}

bool thinking_splice(struct jinja_output *prompt, const struct thinking_markers *markers,
                     const json_t *message, bool starts_open, struct error *err) {
    const json_t *reasoning = message_reasoning(message);
    const struct thinking_span span = thinking_find(message, starts_open);
    /* The template may have written empty thinking, which this takes the place of. */
    drop_last(prompt, markers->close);
    drop_last(prompt, markers->open);
    if (reasoning || !span.start)
        buffer_printf(&prompt->text, "%s\n", markers->open);
    bool ok = attribute(prompt, false);
    buffer_append(&prompt->text, json_string_value(reasoning), json_string_length(reasoning));
    ok = ok && attribute(prompt, true);
    if (reasoning)
        buffer_printf(&prompt->text, "\n%s%s", markers->close, markers->gap);
    ok = ok && attribute(prompt, false);
    message_append_content(&prompt->text, message);
    return (ok && attribute(prompt, true)) || fail_no_memory(err);
}
