/* Each byte joins the held text, and the reader for the present place takes from its start for as
 * long as it can be sure. What it cannot be sure of stays held, until more comes or the answer
 * ends.
 */
#include "engine/text/answer/message.h"

#include <string.h>

#include "kernels/numbers.h"

enum place {
    AT_START,
    IN_THINKING,
    AT_ANSWER,    /* where calls need no trigger */
    AFTER_MARKER, /* the same, and space is skipped */
    IN_CONTENT,
};

bool chat_message_start_call(struct chat_message *m, const char *name) {
    struct tool_call call = {0};
    buffer_append(&m->calls, &call, sizeof call);
    if (m->calls.failed)
        return false;
    buffer_append_text(&BUFFER_ITEMS(&m->calls, struct tool_call)[chat_message_n_calls(m) - 1].name,
                       name);
    m->reader.is_unfinished = true;
    return true;
}

void chat_message_drop(struct chat_message *m, size_t size) {
    size = min_size(size, m->held.size);
    if (size)
        memmove(m->held.data, m->held.data + size, m->held.size - size);
    buffer_truncate(&m->held, m->held.size - size);
}

/* Of the held text, to `out` with the space before it. */
static void release(struct chat_message *m, size_t size, struct buffer *out) {
    buffer_append(out, m->space.data, m->space.size);
    buffer_append(out, m->held.data, size);
    buffer_truncate(&m->space, 0);
    chat_message_drop(m, size);
}

static void move_on(struct chat_message *m, enum place place) {
    buffer_truncate(&m->space, 0);
    m->place = place;
}

static enum verdict find_marker(const struct chat_message *m, const char *marker) {
    const size_t size = strlen(marker);
    if (memcmp(m->held.data, marker, min_size(size, m->held.size)) != 0)
        return VERDICT_NO;
    return m->held.size >= size ? VERDICT_YES : m->has_ended ? VERDICT_NO : VERDICT_MAYBE;
}

static enum verdict take_marker(struct chat_message *m, const char *marker, enum place next) {
    const enum verdict verdict = find_marker(m, marker);
    if (verdict == VERDICT_YES) {
        chat_message_drop(m, strlen(marker));
        move_on(m, next);
    }
    return verdict;
}

/* A call that is cut off before its arguments is dropped, if its trigger shows it to be one. */
static enum verdict take_call(struct chat_message *m, const struct call_style *style) {
    enum verdict verdict = style->trigger ? find_marker(m, style->trigger) : VERDICT_YES;
    if (verdict == VERDICT_YES)
        verdict = calls_try_start(m, style);
    if (verdict == VERDICT_NO && m->has_ended && style->trigger &&
        find_marker(m, style->trigger) == VERDICT_YES) {
        chat_message_drop(m, m->held.size);
        verdict = VERDICT_YES;
    }
    if (verdict == VERDICT_YES)
        move_on(m, AFTER_MARKER);
    return verdict;
}

static bool hold_space(struct chat_message *m, bool is_kept) {
    if (!spelling_is_space(*m->held.data))
        return false;
    buffer_append(&m->space, m->held.data, is_kept);
    chat_message_drop(m, 1);
    return true;
}

static bool read_start(struct chat_message *m) {
    const struct answer_form *form = m->form;
    if (!form->splits_thinking || form->starts_in_thinking) {
        m->place = form->splits_thinking ? IN_THINKING : AT_ANSWER;
        return true;
    }
    if (hold_space(m, true))
        return true;
    const enum verdict verdict = take_marker(m, form->markers->open, IN_THINKING);
    if (verdict == VERDICT_NO)
        m->place = AT_ANSWER;
    return verdict != VERDICT_MAYBE;
}

static bool read_thinking(struct chat_message *m) {
    if (hold_space(m, m->thinking.size > 0))
        return true;
    const struct call_style *style = answer_form_style_in_thinking(m->form);
    enum verdict verdict = take_marker(m, m->form->markers->close, AFTER_MARKER);
    if (verdict == VERDICT_NO && style)
        verdict = take_call(m, style);
    if (verdict == VERDICT_NO)
        release(m, 1, &m->thinking);
    return verdict != VERDICT_MAYBE;
}

static bool read_content(struct chat_message *m) {
    const struct answer_form *form = m->form;
    if ((form->tool_names || m->place == AFTER_MARKER) && hold_space(m, m->place != AFTER_MARKER))
        return true;
    for (size_t i = 0; form->tool_names && i < form->format->n_styles; i++) {
        const struct call_style *style = &form->format->styles[i];
        const enum verdict verdict =
            style->trigger || m->place != IN_CONTENT ? take_call(m, style) : VERDICT_NO;
        if (verdict != VERDICT_NO)
            return verdict == VERDICT_YES;
    }
    release(m, 1, &m->content);
    m->place = IN_CONTENT;
    return true;
}

static bool step(struct chat_message *m) {
    if (m->reader.style)
        return calls_step(m);
    if (m->place == AT_START)
        return read_start(m);
    return m->place == IN_THINKING ? read_thinking(m) : read_content(m);
}

static void read_held(struct chat_message *m) {
    while (m->held.size && step(m))
        continue;
}

void chat_message_add(struct chat_message *m, const char *text, size_t size) {
    for (size_t i = 0; i < size; i++) {
        if (m->form->has_channels) {
            harmony_read_byte(m, text[i]);
        } else {
            buffer_append(&m->held, text + i, 1);
            read_held(m);
        }
    }
}

void chat_message_end(struct chat_message *m) {
    m->has_ended = true;
    if (m->form->has_channels) {
        harmony_read_end(m);
        return;
    }
    read_held(m);
    if (m->place != IN_THINKING)
        release(m, 0, &m->content);
}

bool chat_message_has_whole_calls(const struct chat_message *m) {
    return chat_message_n_calls(m) && !m->reader.is_unfinished;
}

bool chat_message_has_failed(const struct chat_message *m) {
    bool has_failed = m->thinking.failed || m->content.failed || m->calls.failed ||
                      m->held.failed || m->space.failed || m->reader.part.failed ||
                      m->harmony.word.failed || m->harmony.recipient.failed;
    for (size_t i = 0; i < chat_message_n_calls(m); i++) {
        const struct tool_call *call = BUFFER_ITEMS(&m->calls, struct tool_call) + i;
        has_failed |= call->name.failed || call->arguments.failed;
    }
    return has_failed;
}

void chat_message_clear(struct chat_message *m) {
    for (size_t i = 0; i < chat_message_n_calls(m); i++) {
        buffer_free(&BUFFER_ITEMS(&m->calls, struct tool_call)[i].name);
        buffer_free(&BUFFER_ITEMS(&m->calls, struct tool_call)[i].arguments);
    }
    buffer_free(&m->calls);
    buffer_free(&m->thinking);
    buffer_free(&m->content);
    buffer_free(&m->space);
    buffer_free(&m->held);
    buffer_free(&m->reader.part);
    buffer_free(&m->harmony.word);
    buffer_free(&m->harmony.recipient);
}
