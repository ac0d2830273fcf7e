#include "engine/text/answer/message.h"

#include <string.h>

#include "kernels/numbers.h"

enum { MAX_HEAD_BYTES = 512 };

enum place {
    AT_START,
    IN_THINKING,
    AFTER_MARKER, /* where space is skipped */
    IN_CONTENT,
    IN_HEAD, /* of what may be a call, up to its arguments */
    IN_ARGUMENTS,
    IN_TAIL,
};

static bool is_llama(const struct chat_message *m) {
    return m->form->tool_format == TOOLS_LLAMA;
}

/* Without `out`, the held text is dropped. */
static void release(struct chat_message *m, struct buffer *out) {
    if (out)
        buffer_append(out, m->held.data, m->held.size);
    buffer_truncate(&m->held, 0);
    m->n_matched = 0;
}

static void move_on(struct chat_message *m, enum place place) {
    release(m, NULL);
    m->place = place;
}

static bool leads_to(const struct chat_message *m, char byte, const char *marker) {
    return byte == marker[m->n_matched] || (m->n_matched == 0 && chat_message_is_space(byte));
}

/* Passes text on to `out`, and says when the marker is complete. It is then held, with the space
 * before it. The marker's first byte does not come again in it. */
static bool watch_for(struct chat_message *m, const char *marker, char byte, struct buffer *out) {
    if (!leads_to(m, byte, marker))
        release(m, out);
    const bool is_held = leads_to(m, byte, marker);
    buffer_append(&m->held, &byte, 1);
    if (!is_held)
        release(m, out);
    m->n_matched += is_held && byte == marker[m->n_matched];
    return marker[m->n_matched] == '\0';
}

/* The text of a call's head, without space. */
struct head {
    const char *at;
    bool is_short; /* it may yet become one */
};

static bool skip(struct head *head, const char *text) {
    const size_t size = strlen(text), n_compared = min_size(size, strlen(head->at));
    if (head->is_short || strncmp(head->at, text, n_compared) != 0)
        return false;
    head->is_short = n_compared < size;
    head->at += n_compared;
    return !head->is_short;
}

/* Returns the size of the tool's name if the head is whole, or else 0. */
static size_t match_head(struct head *head, const json_t *names, const char **name) {
    skip(head, LLAMA_CALL_TAG);
    if (!skip(head, "{"))
        return 0;
    skip(head, "\"type\":\"function\",");
    if (!skip(head, "\"name\":\""))
        return 0;
    *name = head->at;
    const size_t size = strcspn(head->at, "\"");
    head->at += size;
    char key[MAX_HEAD_BYTES + 1] = "";
    memcpy(key, *name, size);
    const bool is_known = skip(head, "\"") && json_object_get(names, key);
    return is_known && (skip(head, ",\"arguments\":{") || skip(head, ",\"parameters\":{")) ? size
                                                                                           : 0;
}

struct tool_call *chat_message_start_call(struct chat_message *m, const char *name, size_t size) {
    struct tool_call *call = buffer_extend(&m->calls, sizeof *call);
    move_on(m, call ? IN_ARGUMENTS : IN_TAIL);
    if (!call)
        return NULL;
    *call = (struct tool_call){0};
    buffer_append(&call->name, name, size);
    return call;
}

static void read_arguments(struct chat_message *m, char byte) {
    struct tool_call *call =
        BUFFER_ITEMS(&m->calls, struct tool_call) + chat_message_n_calls(m) - 1;
    buffer_append(&call->arguments, &byte, 1);
    if (!m->is_in_string && (byte == '{' || byte == '['))
        m->depth++;
    if (!m->is_in_string && (byte == '}' || byte == ']') && --m->depth == 0)
        m->place = IN_TAIL;
    m->is_in_string ^= byte == '"' && !m->is_escaped;
    m->is_escaped = m->is_in_string && byte == '\\' && !m->is_escaped;
}

static void read_head(struct chat_message *m, char byte) {
    char compact[MAX_HEAD_BYTES + 1] = "";
    buffer_append(&m->held, &byte, 1);
    const size_t end = min_size(m->held.size, m->n_matched + MAX_HEAD_BYTES);
    for (size_t i = m->n_matched, size = 0; i < end; i++)
        if (!chat_message_is_space(m->held.data[i]))
            compact[size++] = m->held.data[i];
    struct head head = {compact, false};
    const char *name = NULL;
    const size_t name_size = match_head(&head, m->form->tool_names, &name);
    if (name_size) {
        if (chat_message_start_call(m, name, name_size))
            read_arguments(m, '{');
    } else if (!head.is_short || end < m->held.size) {
        release(m, &m->content);
        m->place = IN_CONTENT;
    }
}

static void read_content(struct chat_message *m, char byte) {
    if (!m->form->tool_names || is_llama(m)) {
        buffer_append(&m->content, &byte, 1);
    } else if (watch_for(m, CALL_OPEN, byte, &m->content)) {
        m->place = IN_HEAD;
        m->n_matched = m->held.size;
    }
}

static void read_byte(struct chat_message *m, char byte);

/* Reads the held text again, as the start of the answer itself. */
static void start_answer(struct chat_message *m) {
    struct buffer text = m->held;
    m->held = (struct buffer){.failed = text.failed};
    move_on(m, m->form->tool_names && is_llama(m) ? IN_HEAD : IN_CONTENT);
    for (size_t i = 0; i < text.size; i++)
        read_byte(m, text.data[i]);
    buffer_free(&text);
}

static void read_start(struct chat_message *m, char byte) {
    const struct answer_form *form = m->form;
    if (form->splits_thinking && form->starts_in_thinking) {
        m->place = IN_THINKING;
        read_byte(m, byte);
    } else if (!form->splits_thinking || !leads_to(m, byte, form->markers->open)) {
        start_answer(m);
        read_byte(m, byte);
    } else if (watch_for(m, form->markers->open, byte, NULL)) {
        move_on(m, IN_THINKING);
    }
}

static void read_byte(struct chat_message *m, char byte) {
    switch (m->place) {
    case AT_START:
        read_start(m, byte);
        break;
    case IN_THINKING:
        if ((m->thinking.size || m->held.size || !chat_message_is_space(byte)) &&
            watch_for(m, m->form->markers->close, byte, &m->thinking))
            move_on(m, AFTER_MARKER);
        break;
    case AFTER_MARKER:
        if (!chat_message_is_space(byte)) {
            start_answer(m);
            read_byte(m, byte);
        }
        break;
    case IN_CONTENT:
        read_content(m, byte);
        break;
    case IN_HEAD:
        read_head(m, byte);
        break;
    case IN_ARGUMENTS:
        read_arguments(m, byte);
        break;
    default:
        if (watch_for(m, is_llama(m) ? "}" : CALL_CLOSE, byte, NULL))
            move_on(m, AFTER_MARKER);
    }
}

void chat_message_add(struct chat_message *m, const char *text, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (m->form->tool_format != TOOLS_HARMONY)
            read_byte(m, text[i]);
        else if (chat_message_n_calls(m))
            read_arguments(m, text[i]);
        else
            harmony_read_byte(m, text[i]);
}

void chat_message_end(struct chat_message *m) {
    if (m->form->tool_format == TOOLS_HARMONY) {
        harmony_read_end(m);
        return;
    }
    if (m->place == IN_THINKING)
        release(m, m->n_matched ? &m->thinking : NULL);
    const bool is_markup = m->place == IN_TAIL || (m->place == IN_HEAD && !is_llama(m));
    release(m, is_markup ? NULL : &m->content);
}

bool chat_message_has_whole_calls(const struct chat_message *m) {
    return chat_message_n_calls(m) && m->place != IN_ARGUMENTS;
}

bool chat_message_has_failed(const struct chat_message *m) {
    bool has_failed = m->thinking.failed || m->content.failed || m->calls.failed ||
                      m->held.failed || m->harmony.word.failed || m->harmony.recipient.failed;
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
    buffer_free(&m->held);
    buffer_free(&m->harmony.word);
    buffer_free(&m->harmony.recipient);
}
