#include "engine/convert/tokenizer_json.h"

#include <fnmatch.h>
#include <string.h>

#include "engine/convert/folder.h"
#include "engine/convert/tokenizer_merges.h"

static enum token_type type_of(const char *text, const json_t *model, const struct scheme *scheme) {
    if (!scheme_has_byte_fallback(scheme))
        return TOKEN_NORMAL;
    if (folder_text_is(model, "unk_token", text))
        return TOKEN_UNKNOWN;
    return fnmatch("<0x[0-9A-F][0-9A-F]>", text, 0) == 0 ? TOKEN_BYTE : TOKEN_NORMAL;
}

/* GGUF marks the tokens that start a word, not those that go on. [CLS] and its like stay. */
static void append_wordpiece(struct buffer *text, const char *token) {
    const bool goes_on = strncmp(token, "##", 2) == 0 && token[2];
    if (!goes_on && fnmatch("\\[*]", token, 0) != 0)
        buffer_append_text(text, SPACE_MARK);
    folder_append_string(text, goes_on ? token + 2 : token);
}

static bool read_vocab(const json_t *model, const struct scheme *scheme, struct tokens *tokens,
                       struct error *err) {
    json_t *vocab = json_object_get(model, "vocab");
    struct buffer text = {0};
    bool ok = json_object_size(vocab) || fail(err, "model.vocab is missing or empty");
    for (void *row = json_object_iter(vocab); ok && row; row = json_object_iter_next(vocab, row)) {
        const char *key = json_object_iter_key(row);
        size_t id;
        buffer_truncate(&text, 0);
        if (scheme->kind == SCHEME_WORDPIECE)
            append_wordpiece(&text, key);
        else
            folder_append_string(&text, key);
        ok = (!text.failed || fail_no_memory(err)) &&
             (folder_index(json_object_iter_value(row), INT32_MAX, &id) ||
              fail(err, "the token \"%s\" has no valid id", gguf_quote_text(key).text)) &&
             tokens_set(tokens, id, (struct gguf_string){buffer_text(&text), text.size},
                        type_of(key, model, scheme), err);
    }
    buffer_free(&text);
    return ok;
}

/* A merge is "left right" in older files and ["left", "right"] in newer ones. */
static bool join_merge(const json_t *merges, size_t rank, const char *separator, struct buffer *out,
                       struct error *err) {
    const json_t *merge = json_array_get(merges, rank);
    const char *left = json_string_value(json_is_array(merge) ? json_array_get(merge, 0) : merge);
    const char *right = json_string_value(json_array_get(merge, 1));
    const char *space = left && *left && !json_is_array(merge) ? strchr(left + 1, ' ') : NULL;
    if (!left || !(right || space))
        return fail(err, "merge %zu is not a pair of tokens", rank);
    buffer_truncate(out, 0);
    buffer_append(out, left, space ? (size_t)(space - left) : strlen(left));
    buffer_append_text(out, separator);
    buffer_append_text(out, space ? space + 1 : right);
    return !out->failed || fail_no_memory(err);
}

static bool write_merges(const json_t *list, struct gguf_writer *writer, struct error *err) {
    struct merges merges = {0};
    struct buffer merge = {0};
    bool ok = true;
    for (size_t rank = 0; ok && rank < json_array_size(list); rank++) {
        ok = join_merge(list, rank, " ", &merge, err);
        folder_append_string(&merges.bytes, buffer_text(&merge));
        merges_end(&merges);
    }
    ok = ok && merges_write(&merges, writer, err);
    merges_free(&merges);
    buffer_free(&merge);
    return ok;
}

/* SentencePiece merges by the score of the result, so the earlier a merge, the higher its score. */
static bool score_merges(const json_t *merges, const json_t *vocab, struct tokens *tokens,
                         struct error *err) {
    struct buffer merged = {0};
    bool ok = true;
    for (size_t rank = json_array_size(merges), id; ok && rank-- > 0;) {
        ok = join_merge(merges, rank, "", &merged, err);
        if (folder_index(json_object_get(vocab, buffer_text(&merged)), tokens_count(tokens), &id))
            tokens_set_score(tokens, id, -(float)rank);
    }
    buffer_free(&merged);
    return ok;
}

bool tokenizer_json_read(const json_t *tokenizer, const struct scheme *scheme,
                         struct tokens *tokens, struct gguf_writer *writer, struct error *err) {
    const json_t *model = json_object_get(tokenizer, "model");
    const json_t *merges = json_object_get(model, "merges");
    if (scheme->kind == SCHEME_WORDPIECE)
        return read_vocab(model, scheme, tokens, err);
    return read_vocab(model, scheme, tokens, err) &&
           (json_is_array(merges) || fail(err, "model.merges is missing")) &&
           (scheme->kind == SCHEME_SENTENCEPIECE
                ? score_merges(merges, json_object_get(model, "vocab"), tokens, err)
                : write_merges(merges, writer, err));
}
