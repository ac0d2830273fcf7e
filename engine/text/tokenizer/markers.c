#include "engine/text/tokenizer/markers.h"

#include <string.h>
#include <unicode/uchar.h>

#include "engine/text/utf8.h"
#include "kernels/numbers.h"

enum { MAX_MARKER_BYTES = 128, MAX_TEMPLATE_BYTES = 4 << 20 };

/* Tags such as <think> and <tool_call> divide a turn's content, not the turns. Clients send them
 * back inside messages, where the model expects to see the tokens that it wrote. */
static const char *const content_words[] = {"think",         "thought", "reason",   "tool_call",
                                            "tool_response", "arg_",    "function", "param"};

/* `categories` is a mask of Unicode's general categories. */
static bool has_any(struct gguf_string text, uint32_t categories) {
    for (size_t at = 0; at < text.size; at++) {
        uint32_t code;
        if (utf8_decode(text.data + at, text.size - at, &code) &&
            (U_GET_GC_MASK((UChar32)code) & categories))
            return true;
    }
    return false;
}

static bool is_between(struct gguf_string text, const char *opening, const char *closing) {
    const size_t size = strlen(opening);
    return text.size > 2 * size && memcmp(text.data, opening, size) == 0 &&
           memcmp(text.data + text.size - size, closing, size) == 0 &&
           !memchr(text.data + 1, '<', text.size - 1);
}

bool markers_has_bars(struct gguf_string text) {
    return (is_between(text, "<|", "|>") || is_between(text, "<｜", "｜>")) &&
           text.size <= MAX_MARKER_BYTES && has_any(text, U_GC_L_MASK);
}

void markers_reserve_by_spelling(struct vocabulary *vocabulary) {
    for (size_t id = 0; id < vocabulary->size; id++) {
        const struct gguf_string text = vocabulary->texts[id];
        const enum token_type type = vocabulary->types[id];
        if ((type == TOKEN_NORMAL || type == TOKEN_USER_DEFINED) &&
            (markers_has_bars(text) || gguf_string_is(text, "<start_of_turn>") ||
             gguf_string_is(text, "<|turn>")))
            vocabulary->types[id] = TOKEN_MARKUP;
    }
}

/* Added tokens are also runs of spaces, digits and words, which a template has by chance. */
static bool may_divide_turns(struct gguf_string text) {
    for (size_t i = 0; i < COUNT_OF(content_words); i++)
        if (specials_has_word(text, content_words[i]))
            return false;
    return has_any(text, U_GC_L_MASK) && has_any(text, U_GC_P_MASK | U_GC_SM_MASK);
}

bool markers_reserve_in_template(struct vocabulary *vocabulary, const struct specials *specials,
                                 struct gguf_string source, struct error *err) {
    const struct tokenizer_input input = {.text = source.data,
                                          .size = min_size(source.size, MAX_TEMPLATE_BYTES),
                                          .parse_special = true};
    struct buffer fragments = {0};
    specials_split(specials, &input, &fragments);
    for (size_t i = 0; i < BUFFER_COUNT(&fragments, struct fragment); i++) {
        const int32_t id = BUFFER_ITEMS(&fragments, struct fragment)[i].id;
        if (id != TOKEN_NONE && vocabulary->types[id] == TOKEN_USER_DEFINED &&
            may_divide_turns(vocabulary->texts[id]))
            vocabulary->types[id] = TOKEN_MARKUP;
    }
    const bool ok = !fragments.failed || fail_no_memory(err);
    buffer_free(&fragments);
    return ok;
}

void markers_append_templates(const struct gguf *file, struct buffer *sources) {
    static const char *const keys[] = {"tokenizer.chat_template",
                                       "tokenizer.chat_template.tool_use"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const struct gguf_value *value = gguf_find_value(file, keys[i]);
        if (value && value->type == GGUF_STRING && !value->is_array)
            buffer_append(sources, value->strings[0].data,
                          min_size(value->strings[0].size, MAX_TEMPLATE_BYTES));
    }
}
