#include "engine/convert/added_tokens.h"

#include <stdlib.h>
#include <string.h>

#include "engine/convert/scheme.h"
#include "engine/text/tokenizer/markers.h"
#include "kernels/numbers.h"

struct adder {
    json_t *const *files;
    bool marks_spaces;
    struct tokens *tokens;
    struct buffer text;
    const char *left_out; /* the first such token */
};

void added_tokens_unmark_spaces(struct buffer *text) {
    const size_t mark_size = strlen(SPACE_MARK);
    size_t size = 0;
    for (size_t at = 0; at < text->size; size++) {
        const bool is_mark = strncmp(text->data + at, SPACE_MARK, mark_size) == 0;
        text->data[size] = text->data[at];
        if (is_mark)
            text->data[size] = ' ';
        at += is_mark ? mark_size : 1;
    }
    buffer_truncate(text, size);
}

/* Gemma 4 calls these special, but they are part of an answer, so its GGUF files print them. */
static bool is_part_of_answer(const char *content) {
    static const char *const tags[] = {"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>",
                                       "<|\"|>"};
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (strcmp(content, tags[i]) == 0)
            return true;
    return false;
}

static bool add(struct adder *adder, const char *content, size_t id, bool is_special,
                struct error *err) {
    if (id >= tokens_count(adder->tokens)) {
        adder->left_out = adder->left_out ? adder->left_out : content;
        return true;
    }
    struct buffer *text = &adder->text;
    buffer_truncate(text, 0);
    folder_append_string(text, content);
    /* DeepSeek's turn markers are not called special, but a user must not be able to write them. */
    is_special |= markers_has_bars((struct gguf_string){.data = text->data, .size = text->size});
    if (adder->marks_spaces && !is_special)
        added_tokens_unmark_spaces(text);
    enum token_type type =
        is_special && !is_part_of_answer(content) ? TOKEN_CONTROL : TOKEN_USER_DEFINED;
    if (tokens_type(adder->tokens, id) == TOKEN_UNKNOWN)
        type = TOKEN_UNKNOWN;
    return (!text->failed || fail_no_memory(err)) &&
           tokens_set(adder->tokens, id, (struct gguf_string){buffer_text(text), text->size}, type,
                      err);
}

static bool add_entry(struct adder *adder, const json_t *entry, size_t id, struct error *err) {
    return add(adder, folder_text(entry, "content"), id,
               json_is_true(json_object_get(entry, "special")), err);
}

static bool fail_id(const char *content, struct error *err) {
    return fail(err, "the added token \"%s\" has no valid id", gguf_quote_text(content).text);
}

/* `token` is a text, an object with one, or a list or a map of those. */
static bool names_token(json_t *token, const char *content) {
    for (size_t i = 0; i < json_array_size(token); i++)
        if (names_token(json_array_get(token, i), content))
            return true;
    for (void *row = json_object_iter(token); row; row = json_object_iter_next(token, row))
        if (names_token(json_object_iter_value(row), content))
            return true;
    return json_is_string(token) && strcmp(json_string_value(token), content) == 0;
}

/* added_tokens.json does not say which are special, but the settings name those. */
static bool is_named_special(const struct adder *adder, const char *content) {
    static const char *const keys[] = {
        "bos_token",           "eos_token", "unk_token", "pad_token", "additional_special_tokens",
        "extra_special_tokens"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (names_token(json_object_get(adder->files[FILE_TOKENIZER_CONFIG], keys[i]), content) ||
            names_token(json_object_get(adder->files[FILE_SPECIAL_TOKENS], keys[i]), content))
            return true;
    return false;
}

static bool read_ids_by_text(struct adder *adder, json_t *file, struct error *err) {
    const char *content;
    const json_t *number;
    json_object_foreach(file, content, number) {
        size_t id;
        if (!folder_index(number, INT32_MAX, &id))
            return fail_id(content, err);
        if (!add(adder, content, id, is_named_special(adder, content), err))
            return false;
    }
    return true;
}

static bool read_entries_by_id(struct adder *adder, json_t *file, struct error *err) {
    const char *key;
    const json_t *entry;
    json_object_foreach(json_object_get(file, "added_tokens_decoder"), key, entry) {
        char *end;
        const long id = strtol(key, &end, 10);
        if (*end || end == key || id < 0)
            return fail_id(folder_text(entry, "content"), err);
        if (!add_entry(adder, entry, (size_t)id, err))
            return false;
    }
    return true;
}

static bool read_entry_list(struct adder *adder, json_t *file, struct error *err) {
    size_t index, id;
    const json_t *entry;
    json_array_foreach(json_object_get(file, "added_tokens"), index, entry) {
        if (!folder_index(json_object_get(entry, "id"), INT32_MAX, &id))
            return fail_id(folder_text(entry, "content"), err);
        if (!add_entry(adder, entry, id, err))
            return false;
    }
    return true;
}

/* A later one has the last word. */
static const struct {
    enum folder_file file;
    bool (*read)(struct adder *adder, json_t *file, struct error *err);
} lists[] = {
    {FILE_ADDED_TOKENS, read_ids_by_text},
    {FILE_TOKENIZER_CONFIG, read_entries_by_id},
    {FILE_TOKENIZER, read_entry_list},
};

bool added_tokens_read(json_t *const files[FILE_COUNT], bool marks_spaces, struct tokens *tokens,
                       const struct observer *observer, struct error *err) {
    struct adder adder = {files, marks_spaces, .tokens = tokens};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(lists); i++)
        ok = lists[i].read(&adder, files[lists[i].file], err) ||
             fail_within(err, "%s", folder_file_names[lists[i].file]);
    if (ok && adder.left_out)
        observer_notice(observer,
                        "the model has %zu embeddings, so added tokens beyond them, such as "
                        "\"%s\", are left out",
                        tokens_count(tokens), gguf_quote_text(adder.left_out).text);
    buffer_free(&adder.text);
    return ok;
}
