#include "engine/text/tokenizer/pair.h"

#include <string.h>

#define TEMPLATE_KEY "tokenizer.chat_template.rerank"
#define QUERY "{query}"
#define DOCUMENT "{document}"

static bool has_at(struct gguf_string text, size_t at, const char *word) {
    return text.size - at >= strlen(word) && memcmp(text.data + at, word, strlen(word)) == 0;
}

static size_t count_of(struct gguf_string text, const char *word) {
    size_t count = 0;
    for (size_t at = 0; at < text.size; at++)
        count += has_at(text, at, word);
    return count;
}

bool pair_format_init(struct pair_format *format, const struct gguf *file,
                      const struct tokenizer *tokenizer, struct error *err) {
    *format = (struct pair_format){.tokenizer = tokenizer};
    if (!gguf_get_string(file, TEMPLATE_KEY, &format->template, err))
        return false;
    if (!format->template.data)
        return tokenizer_separator(tokenizer) != TOKEN_NONE ||
               fail(err, "it cannot rerank, as it has neither a separator token nor " TEMPLATE_KEY);
    return (count_of(format->template, QUERY) == 1 && count_of(format->template, DOCUMENT) == 1) ||
           fail(err, TEMPLATE_KEY " must have one " QUERY " and one " DOCUMENT);
}

static bool encode_by_template(const struct pair_format *format, struct gguf_string query,
                               struct gguf_string document, struct buffer *ids, struct error *err) {
    struct buffer text = {0}, is_user_text = {0};
    for (size_t at = 0; at < format->template.size;) {
        const bool is_query = has_at(format->template, at, QUERY);
        const bool is_filled = is_query || has_at(format->template, at, DOCUMENT);
        const struct gguf_string own = {.data = format->template.data + at, .size = 1};
        const struct gguf_string part = is_query ? query : is_filled ? document : own;
        buffer_append(&text, part.data, part.size);
        void *flags = buffer_extend(&is_user_text, part.size);
        if (flags)
            memset(flags, is_filled, part.size);
        at += is_query ? strlen(QUERY) : is_filled ? strlen(DOCUMENT) : 1;
    }
    const struct tokenizer_input input = {.text = buffer_text(&text),
                                          .size = text.size,
                                          .parse_special = true,
                                          .is_user_text = BUFFER_ITEMS(&is_user_text, uint8_t)};
    const bool ok = ((!text.failed && !is_user_text.failed) || fail_no_memory(err)) &&
                    tokenizer_encode(format->tokenizer, &input, ids, err);
    buffer_free(&text);
    buffer_free(&is_user_text);
    return ok;
}

bool pair_encode(const struct pair_format *format, struct gguf_string query,
                 struct gguf_string document, struct buffer *ids, struct error *err) {
    if (format->template.data)
        return encode_by_template(format, query, document, ids, err);
    const struct tokenizer_input first = {
        .text = query.data, .size = query.size, .add_special = true};
    const struct tokenizer_input second = {.text = document.data, .size = document.size};
    if (!tokenizer_encode(format->tokenizer, &first, ids, err) ||
        !tokenizer_encode(format->tokenizer, &second, ids, err))
        return false;
    BUFFER_PUSH(ids, int32_t, tokenizer_separator(format->tokenizer));
    return !ids->failed || fail_no_memory(err);
}
