/* Bytes become markers and text, and a header's text becomes words. What turns out not to be a
 * header is the start of a message's text, so a model that slips loses only markers. */
#include "engine/text/answer/harmony.h"

#include <string.h>

#include "engine/text/answer/message.h"
#include "kernels/numbers.h"

enum { MAX_WORD_BYTES = 256 }; /* a recipient with the longest name fits */

enum place { AT_START, IN_HEADER, IN_TEXT, IN_JSON };

enum marker { NO_MARKER, START, CHANNEL, CONSTRAIN, MESSAGE, END, N_MARKERS };

static const char *const markers[N_MARKERS] = {
    [START] = HARMONY_START,     [CHANNEL] = HARMONY_CHANNEL, [CONSTRAIN] = HARMONY_CONSTRAIN,
    [MESSAGE] = HARMONY_MESSAGE, [END] = HARMONY_END,
};

static const struct keyword {
    const char *text;
    enum marker after;
    bool is_thinking;
} keywords[] = {
    {"assistant", START, false}, {"analysis", CHANNEL, true}, {"commentary", CHANNEL, false},
    {"final", CHANNEL, false},   {"json", CONSTRAIN, false},
};

static bool is_start_of(const struct buffer *text, const char *whole) {
    return text->size <= strlen(whole) && memcmp(buffer_text(text), whole, text->size) == 0;
}

static bool starts_with(const struct buffer *text, const char *start) {
    return strncmp(buffer_text(text), start, strlen(start)) == 0;
}

/* It goes by whole tokens, which a message's own text cannot be. */
void harmony_find_start(struct answer_form *form, const struct tokenizer *tokenizer,
                        const int32_t *prompt, size_t count) {
    struct buffer text = {0};
    size_t at = count;
    while (at > 0 && !starts_with(&text, "<|")) {
        buffer_truncate(&text, 0);
        tokenizer_decode(tokenizer, prompt[--at], true, &text);
        if (!strstr(buffer_text(&text), "|>"))
            buffer_truncate(&text, 0);
    }
    const bool is_in_message = starts_with(&text, HARMONY_MESSAGE);
    buffer_truncate(&text, 0);
    for (size_t i = at - min_size(at, strlen(HARMONY_THINKING)); is_in_message && i <= at; i++)
        tokenizer_decode(tokenizer, prompt[i], true, &text);
    const size_t start = text.size - min_size(text.size, strlen(HARMONY_THINKING));
    form->starts_in_thinking = strcmp(buffer_text(&text) + start, HARMONY_THINKING) == 0;
    form->starts_in_content = is_in_message && !form->starts_in_thinking;
    buffer_free(&text);
}

static bool shows_thinking(const struct chat_message *m) {
    return m->harmony.is_thinking && !m->form->splits_thinking;
}

static bool ends_with(const struct buffer *text, const char *end) {
    return strcmp(buffer_text(text) + text->size - min_size(text->size, strlen(end)), end) == 0;
}

/* Messages that go to one place each start on a line of their own. */
static void write_text(struct chat_message *m, const char *text, size_t size) {
    struct buffer *out = m->harmony.is_thinking && !shows_thinking(m) ? &m->thinking : &m->content;
    if (size && !m->harmony.has_written) {
        const bool follows_thinking =
            !m->form->splits_thinking && ends_with(out, m->form->thinking_close);
        if (out->size && !ends_with(out, "\n") && !follows_thinking)
            buffer_append_text(out, "\n");
        if (shows_thinking(m))
            buffer_append_text(out, m->form->thinking_open);
        m->harmony.has_written = true;
    }
    buffer_append(out, text, size);
}

static void start_header(struct chat_message *m) {
    struct harmony_reader *h = &m->harmony;
    if (h->has_written && shows_thinking(m))
        buffer_append_text(&m->content, m->form->thinking_close);
    h->place = IN_HEADER;
    h->has_written = h->has_header = false;
    buffer_truncate(&h->recipient, 0);
}

/* A message to anyone but a listed tool is only text on its channel. */
static bool start_call(struct chat_message *m) {
    const struct buffer *recipient = &m->harmony.recipient;
    if (!starts_with(recipient, HARMONY_FUNCTIONS))
        return false;
    const char *name = recipient->data + strlen(HARMONY_FUNCTIONS);
    return json_object_get(m->form->tool_names, name) && chat_message_start_call(m, name);
}

/* The word that was not understood is its start. */
static void start_text(struct chat_message *m) {
    struct harmony_reader *h = &m->harmony;
    h->place = m->form->has_json_content && !h->is_thinking ? IN_JSON : IN_TEXT;
    write_text(m, h->word.data, h->word.size);
    buffer_truncate(&h->word, 0);
}

static void take_recipient(struct harmony_reader *h) {
    if (!starts_with(&h->word, HARMONY_RECIPIENT))
        return;
    buffer_truncate(&h->recipient, 0);
    buffer_append(&h->recipient, h->word.data, h->word.size);
    buffer_truncate(&h->word, 0);
    h->has_header = true;
}

/* The one that the word is, or is the start of. */
static const struct keyword *find_keyword(const struct harmony_reader *h) {
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if ((int)keywords[i].after == h->last_marker && is_start_of(&h->word, keywords[i].text))
            return &keywords[i];
    return NULL;
}

static bool may_be_recipient(const struct buffer *word) {
    return is_start_of(word, HARMONY_RECIPIENT) || starts_with(word, HARMONY_RECIPIENT);
}

/* A header may have one unknown word before each marker, such as another channel's name. */
static void read_header(struct chat_message *m, char byte) {
    struct harmony_reader *h = &m->harmony;
    if (spelling_is_space(byte))
        take_recipient(h);
    if (spelling_is_space(byte) && !h->word.size)
        return;
    const bool is_second_word = h->word.size && !spelling_is_space(byte) &&
                                spelling_is_space(h->word.data[h->word.size - 1]);
    buffer_append(&h->word, &byte, 1);
    const struct keyword *keyword = find_keyword(h);
    if (keyword && h->word.size == strlen(keyword->text)) {
        h->is_thinking = keyword->after == CHANNEL ? keyword->is_thinking : h->is_thinking;
        h->last_marker = NO_MARKER;
        buffer_truncate(&h->word, 0);
    } else if (is_second_word || h->word.size > MAX_WORD_BYTES ||
               !(h->has_header || may_be_recipient(&h->word))) {
        start_text(m);
    }
}

static void read_marker(struct chat_message *m, enum marker marker) {
    struct harmony_reader *h = &m->harmony;
    const bool ends_message = marker == START || marker == END;
    take_recipient(h);
    if (h->word.size && (ends_message || !h->has_header))
        start_text(m);
    buffer_truncate(&h->word, 0);
    if (h->place == IN_JSON || (h->place == IN_TEXT && !ends_message && marker != CHANNEL))
        return;
    if (h->place == IN_TEXT || ends_message)
        start_header(m);
    h->last_marker = marker;
    h->has_header = marker != END;
    h->is_thinking &= marker != END;
    if (marker == MESSAGE && !start_call(m))
        start_text(m);
}

/* The held bytes are no marker after all. */
static void release(struct chat_message *m) {
    for (size_t i = 0; i < m->held.size; i++)
        if (m->harmony.place == IN_HEADER)
            read_header(m, m->held.data[i]);
        else
            write_text(m, m->held.data + i, 1);
    buffer_truncate(&m->held, 0);
}

/* The one that the held bytes are, or are the start of. */
static enum marker find_marker(const struct buffer *held) {
    for (enum marker marker = START; marker < N_MARKERS; marker++)
        if (is_start_of(held, markers[marker]))
            return marker;
    return NO_MARKER;
}

static void read_arguments(struct chat_message *m, char byte) {
    struct buffer *arguments = &BUFFER_ITEMS(&m->calls, struct tool_call)->arguments;
    buffer_append(arguments, &byte, 1);
    if (!arguments->failed && literal_scan_last(&m->reader.scan, arguments, NULL))
        m->reader.is_unfinished = false;
}

void harmony_read_byte(struct chat_message *m, char byte) {
    struct harmony_reader *h = &m->harmony;
    if (chat_message_n_calls(m)) {
        read_arguments(m, byte);
        return;
    }
    if (h->place == AT_START) {
        h->place = IN_HEADER;
        h->is_thinking = m->form->starts_in_thinking;
        if (m->form->starts_in_thinking || m->form->starts_in_content)
            start_text(m);
    }
    if (byte == '<') /* which comes only at a marker's start */
        release(m);
    buffer_append(&m->held, &byte, 1);
    const enum marker marker = h->place == IN_JSON ? NO_MARKER : find_marker(&m->held);
    if (marker == NO_MARKER) {
        release(m);
    } else if (m->held.size == strlen(markers[marker])) {
        buffer_truncate(&m->held, 0);
        read_marker(m, marker);
    }
}

/* A header that was cut off in one of its own words or markers has no text to keep. */
void harmony_read_end(struct chat_message *m) {
    struct harmony_reader *h = &m->harmony;
    if (h->place == IN_HEADER && starts_with(&m->held, "<|"))
        buffer_truncate(&m->held, 0);
    release(m);
    take_recipient(h);
    const bool is_markup = h->has_header && (find_keyword(h) || may_be_recipient(&h->word));
    if (h->word.size && !is_markup)
        start_text(m);
}
