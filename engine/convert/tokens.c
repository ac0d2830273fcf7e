#include "engine/convert/tokens.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "engine/convert/folder.h"

enum token_type { UNSET, NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE };

/* Below that of any merge. */
static const float unmerged_score = -1e9F;

/* Strings end to end, with their sizes. */
struct string_list {
    struct buffer bytes;
    struct buffer items; /* of struct gguf_string, whose `data` is set on writing */
    size_t item_start;
};

struct tokens {
    const json_t *model;
    bool is_sentencepiece;
    size_t count;
    const char **texts; /* NULL for an unused id */
    int32_t *types;
};

static bool set_token(struct tokens *tokens, const char *text, double id, enum token_type type,
                      struct error *err) {
    if (id < 0 || id >= (double)tokens->count)
        return fail(err,
                    "the token \"%s\" has the id %.0f, but the model has %zu embeddings; "
                    "are the tokenizer and the weights from the same model?",
                    gguf_quote_text(text).text, id, tokens->count);
    tokens->texts[(size_t)id] = text;
    tokens->types[(size_t)id] = type;
    return true;
}

static double id_of(const json_t *value) {
    return json_is_number(value) ? json_number_value(value) : -1;
}

static bool read_vocab(struct tokens *tokens, struct error *err) {
    json_t *vocab = json_object_get(tokens->model, "vocab");
    if (!json_object_size(vocab))
        return fail(err, "model.vocab is missing or empty");
    const char *text;
    const json_t *id;
    json_object_foreach(vocab, text, id) {
        const bool is_byte =
            tokens->is_sentencepiece && fnmatch("<0x[0-9A-F][0-9A-F]>", text, 0) == 0;
        if (!set_token(tokens, text, id_of(id), is_byte ? BYTE : NORMAL, err))
            return false;
    }
    return true;
}

static bool add_token(struct tokens *tokens, const json_t *entry, double id, struct error *err) {
    const bool is_special = json_is_true(json_object_get(entry, "special"));
    const char *text = folder_text(entry, "content");
    return *text ? set_token(tokens, text, id, is_special ? CONTROL : USER_DEFINED, err)
                 : fail(err, "an added token has no content");
}

static bool read_added(struct tokens *tokens, const json_t *tokenizer, const json_t *settings,
                       struct error *err) {
    const char *key;
    const json_t *entry;
    json_object_foreach(json_object_get(settings, "added_tokens_decoder"), key, entry) {
        char *end;
        const long id = strtol(key, &end, 10);
        if (!add_token(tokens, entry, *end || end == key ? -1 : (double)id, err))
            return fail_within(err, "%s", folder_file_names[FILE_TOKENIZER_CONFIG]);
    }
    size_t index;
    json_array_foreach(json_object_get(tokenizer, "added_tokens"), index, entry) {
        if (!add_token(tokens, entry, id_of(json_object_get(entry, "id")), err))
            return false;
    }
    if (tokens->is_sentencepiece &&
        tokens_find(tokens, folder_text(tokens->model, "unk_token"), &index))
        tokens->types[index] = UNKNOWN;
    return true;
}

struct tokens *tokens_new(const json_t *tokenizer, const json_t *settings, size_t count,
                          bool is_sentencepiece, struct error *err) {
    struct tokens *tokens = malloc(sizeof *tokens);
    if (tokens)
        *tokens = (struct tokens){json_object_get(tokenizer, "model"), is_sentencepiece, count,
                                  calloc(count, sizeof(char *)), calloc(count, sizeof(int32_t))};
    const bool ok = (tokens && tokens->texts && tokens->types) || fail_no_memory(err);
    if (!ok || !read_vocab(tokens, err) || !read_added(tokens, tokenizer, settings, err)) {
        tokens_free(tokens);
        return NULL;
    }
    for (size_t id = 0; id < count; id++)
        if (!tokens->texts[id])
            tokens->types[id] = UNUSED;
    return tokens;
}

void tokens_free(struct tokens *tokens) {
    if (!tokens)
        return;
    free(tokens->texts);
    free(tokens->types);
    free(tokens);
}

bool tokens_find(const struct tokens *tokens, const char *text, size_t *id) {
    for (*id = 0; *id < tokens->count; ++*id)
        if (tokens->texts[*id] && strcmp(tokens->texts[*id], text) == 0)
            return true;
    return false;
}

static void end_item(struct string_list *list) {
    BUFFER_PUSH(&list->items, struct gguf_string, NULL, list->bytes.size - list->item_start);
    list->item_start = list->bytes.size;
}

static bool write_list(struct string_list *list, const char *key, struct gguf_writer *writer,
                       struct error *err) {
    if (list->bytes.failed || list->items.failed)
        return fail_no_memory(err);
    struct gguf_string *items = BUFFER_ITEMS(&list->items, struct gguf_string);
    const size_t count = BUFFER_COUNT(&list->items, struct gguf_string);
    for (size_t i = 0, start = 0; i < count; start += items[i++].size)
        items[i].data = buffer_text(&list->bytes) + start;
    gguf_writer_add_array(writer, key, GGUF_STRING, items, count);
    return true;
}

static void free_list(struct string_list *list) {
    buffer_free(&list->bytes);
    buffer_free(&list->items);
}

static bool write_texts(const struct tokens *tokens, struct gguf_writer *writer,
                        struct error *err) {
    struct string_list list = {0};
    for (size_t id = 0; id < tokens->count; id++) {
        if (tokens->texts[id])
            folder_append_string(&list.bytes, tokens->texts[id]);
        else
            buffer_printf(&list.bytes, "[PAD%zu]", id);
        end_item(&list);
    }
    const bool ok = write_list(&list, "tokenizer.ggml.tokens", writer, err);
    free_list(&list);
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

static bool write_merges(const json_t *merges, struct gguf_writer *writer, struct error *err) {
    struct string_list list = {0};
    struct buffer merge = {0};
    bool ok = true;
    for (size_t rank = 0; ok && rank < json_array_size(merges); rank++) {
        ok = join_merge(merges, rank, " ", &merge, err);
        folder_append_string(&list.bytes, buffer_text(&merge));
        end_item(&list);
    }
    ok = ok && write_list(&list, "tokenizer.ggml.merges", writer, err);
    buffer_free(&merge);
    free_list(&list);
    return ok;
}

/* SentencePiece merges by the score of the result, so the earlier a merge, the higher its score. */
static bool write_scores(const struct tokens *tokens, const json_t *merges,
                         struct gguf_writer *writer, struct error *err) {
    float *scores = calloc(tokens->count, sizeof *scores);
    if (!scores)
        return fail_no_memory(err);
    for (size_t id = 0; id < tokens->count; id++)
        scores[id] = unmerged_score;
    const json_t *vocab = json_object_get(tokens->model, "vocab");
    struct buffer merged = {0};
    bool ok = true;
    for (size_t rank = json_array_size(merges), id; ok && rank-- > 0;) {
        ok = join_merge(merges, rank, "", &merged, err);
        if (folder_index(json_object_get(vocab, buffer_text(&merged)), tokens->count, &id))
            scores[id] = -(float)rank;
    }
    gguf_writer_add_array(writer, "tokenizer.ggml.scores", GGUF_F32, scores, tokens->count);
    buffer_free(&merged);
    free(scores);
    return ok;
}

bool tokens_write(const struct tokens *tokens, struct gguf_writer *writer, struct error *err) {
    const json_t *merges = json_object_get(tokens->model, "merges");
    if (!json_is_array(merges))
        return fail(err, "model.merges is missing");
    gguf_writer_add_array(writer, "tokenizer.ggml.token_type", GGUF_I32, tokens->types,
                          tokens->count);
    return write_texts(tokens, writer, err) &&
           (tokens->is_sentencepiece ? write_scores(tokens, merges, writer, err)
                                     : write_merges(merges, writer, err));
}
