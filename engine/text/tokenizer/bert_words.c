#include "engine/text/tokenizer/bert_words.h"

#include <unicode/uchar.h>
#include <unicode/ustring.h>

#include "engine/text/utf8.h"
#include "kernels/numbers.h"

/* As Hugging Face's tokenizers lists them, which leaves out the start of Extension E. */
static const struct {
    uint32_t first, last;
} cjk_blocks[] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
                  {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};

bool bert_words_load(struct bert_words *words, const struct gguf *file, bool lowers,
                     struct error *err) {
    *words = (struct bert_words){.cleans = true, .splits_cjk = true, .lowers = lowers};
    if (!gguf_get_bool(file, LOWERCASE_KEY, &words->lowers, err))
        return false;
    words->strips_accents = words->lowers;
    return gguf_get_bool(file, STRIP_ACCENTS_KEY, &words->strips_accents, err) &&
           gguf_get_bool(file, CLEAN_TEXT_KEY, &words->cleans, err) &&
           gguf_get_bool(file, SPLIT_CJK_KEY, &words->splits_cjk, err) &&
           normalizer_open(&words->nfd, "NFD", err);
}

static uint32_t next_character(const char *text, size_t size, size_t *at) {
    uint32_t code;
    const size_t length = utf8_decode(text + *at, size - *at, &code);
    *at += max_size(length, 1);
    return length ? code : UTF8_REPLACEMENT;
}

/* `categories` is a mask of Unicode's general categories. */
static bool is_among(uint32_t code, uint32_t categories) {
    return U_GET_GC_MASK((UChar32)code) & categories;
}

static bool is_cjk(uint32_t code) {
    for (size_t i = 0; i < COUNT_OF(cjk_blocks) && code >= cjk_blocks[i].first; i++)
        if (code <= cjk_blocks[i].last)
            return true;
    return false;
}

static bool is_noise(uint32_t code) {
    return code != '\t' && code != '\n' && code != '\r' &&
           (code == UTF8_REPLACEMENT || is_among(code, U_GC_CC_MASK | U_GC_CF_MASK | U_GC_CO_MASK));
}

/* ASCII's symbols, such as $ and ^, count too. */
static bool is_punctuation(uint32_t code) {
    return is_among(code, code < 0x80 ? U_GC_P_MASK | U_GC_S_MASK : U_GC_P_MASK);
}

static void clean(const struct bert_words *words, const char *text, size_t size,
                  struct buffer *out) {
    for (size_t at = 0; at < size;) {
        const uint32_t code = next_character(text, size, &at);
        const bool stands_alone = words->splits_cjk && is_cjk(code);
        if (stands_alone)
            buffer_append_text(out, " ");
        if (!words->cleans || !is_noise(code))
            utf8_append(out, code);
        if (stands_alone)
            buffer_append_text(out, " ");
    }
}

/* One character at a time, so a final Σ becomes σ like any other. İ becomes two characters. */
static void append_lowered(struct buffer *out, uint32_t code) {
    UChar lowered[4];
    UErrorCode status = U_ZERO_ERROR;
    const bool may_grow = code >= 0x80 && code <= UINT16_MAX && u_isupper((UChar32)code);
    const int32_t length =
        may_grow ? u_strToLower(lowered, COUNT_OF(lowered), &(UChar){(UChar)code}, 1, "", &status)
                 : 0;
    if (length == 0 || U_FAILURE(status))
        utf8_append(out, (uint32_t)u_tolower((UChar32)code));
    for (int32_t i = 0; U_SUCCESS(status) && i < length; i++)
        utf8_append(out, lowered[i]);
}

static bool end_word(struct buffer *word, text_sink *sink, void *context, struct error *err) {
    const bool ok = (!word->failed || fail_no_memory(err)) &&
                    (word->size == 0 || sink(context, word->data, word->size, err));
    buffer_truncate(word, 0);
    return ok;
}

static bool fold_and_cut(const struct bert_words *words, const struct buffer *text, text_sink *sink,
                         void *context, struct error *err) {
    struct buffer word = {0};
    bool ok = true;
    for (size_t at = 0; ok && at < text->size;) {
        const uint32_t code = next_character(text->data, text->size, &at);
        if (words->strips_accents && is_among(code, U_GC_MN_MASK))
            continue;
        if (u_isUWhiteSpace((UChar32)code)) {
            ok = end_word(&word, sink, context, err);
        } else if (is_punctuation(code)) {
            ok = end_word(&word, sink, context, err);
            utf8_append(&word, code);
            ok = ok && end_word(&word, sink, context, err);
        } else if (words->lowers) {
            append_lowered(&word, code);
        } else {
            utf8_append(&word, code);
        }
    }
    ok = ok && end_word(&word, sink, context, err);
    buffer_free(&word);
    return ok;
}

bool bert_words_split(const struct bert_words *words, const char *text, size_t size,
                      text_sink *sink, void *context, struct error *err) {
    struct buffer cleaned = {0}, decomposed = {0};
    clean(words, text, size, &cleaned);
    if (words->strips_accents)
        normalizer_append(&words->nfd, buffer_text(&cleaned), cleaned.size, &decomposed);
    const bool ok =
        (!(cleaned.failed || decomposed.failed) || fail_no_memory(err)) &&
        fold_and_cut(words, words->strips_accents ? &decomposed : &cleaned, sink, context, err);
    buffer_free(&cleaned);
    buffer_free(&decomposed);
    return ok;
}
