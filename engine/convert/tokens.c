#include "engine/convert/tokens.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Below that of any merge. */
static const float unmerged_score = -1e9F;

struct tokens {
    size_t count;
    struct gguf_string *texts; /* each from malloc; NULL for an unused id */
    int32_t *types;
    float *scores;
};

struct tokens *tokens_new(size_t count, struct error *err) {
    struct tokens *tokens = malloc(sizeof *tokens);
    if (tokens)
        *tokens = (struct tokens){count, calloc(count, sizeof *tokens->texts),
                                  calloc(count, sizeof(int32_t)), calloc(count, sizeof(float))};
    if (!tokens || !tokens->texts || !tokens->types || !tokens->scores) {
        tokens_free(tokens);
        error_set(err, "out of memory");
        return NULL;
    }
    for (size_t id = 0; id < count; id++)
        tokens->scores[id] = unmerged_score;
    return tokens;
}

void tokens_free(struct tokens *tokens) {
    if (!tokens)
        return;
    for (size_t id = 0; tokens->texts && id < tokens->count; id++)
        free((char *)tokens->texts[id].data);
    free(tokens->texts);
    free(tokens->types);
    free(tokens->scores);
    free(tokens);
}

size_t tokens_count(const struct tokens *tokens) {
    return tokens->count;
}

bool tokens_set(struct tokens *tokens, size_t id, struct gguf_string text, enum token_type type,
                struct error *err) {
    if (id >= tokens->count)
        return fail(err,
                    "the token \"%s\" has the id %zu, but the model has %zu embeddings; "
                    "are the tokenizer and the weights from the same model?",
                    gguf_quote(text).text, id, tokens->count);
    if (text.size == 0)
        return fail(err, "token %zu has no text", id);
    char *copy = malloc(text.size);
    if (!copy)
        return fail_no_memory(err);
    memcpy(copy, text.data, text.size);
    free((char *)tokens->texts[id].data);
    tokens->texts[id] = (struct gguf_string){copy, text.size};
    tokens->types[id] = type;
    return true;
}

void tokens_set_score(struct tokens *tokens, size_t id, float score) {
    tokens->scores[id] = score;
}

const struct gguf_string *tokens_texts(const struct tokens *tokens) {
    return tokens->texts;
}

enum token_type tokens_type(const struct tokens *tokens, size_t id) {
    return (enum token_type)tokens->types[id];
}

bool tokens_find(const struct tokens *tokens, const char *text, size_t *id) {
    for (*id = 0; *id < tokens->count; ++*id)
        if (tokens->texts[*id].data && gguf_string_is(tokens->texts[*id], text))
            return true;
    return false;
}

static bool pad(struct tokens *tokens, struct error *err) {
    for (size_t id = 0; id < tokens->count; id++) {
        if (tokens->texts[id].data)
            continue;
        char text[32];
        snprintf(text, sizeof text, "[PAD%zu]", id);
        if (!tokens_set(tokens, id, (struct gguf_string){text, strlen(text)}, TOKEN_UNUSED, err))
            return false;
    }
    return true;
}

static bool check_distinct(const struct tokens *tokens, struct error *err) {
    struct string_index index = {0};
    bool ok = string_index_build(&index, tokens->texts, tokens->count, err);
    for (size_t id = 0; ok && id < tokens->count; id++) {
        const struct gguf_string text = tokens->texts[id];
        const size_t first = (size_t)string_index_find(&index, text.data, text.size);
        ok = first == id ||
             fail(err, "the tokens %zu and %zu are both \"%s\", but in GGUF they must differ",
                  first, id, gguf_quote(text).text);
    }
    string_index_free(&index);
    return ok;
}

bool tokens_write(struct tokens *tokens, bool with_scores, struct gguf_writer *writer,
                  struct error *err) {
    if (!pad(tokens, err) || !check_distinct(tokens, err))
        return false;
    const size_t count = tokens->count;
    gguf_writer_add_array(writer, TOKENIZER_KEY("tokens"), GGUF_STRING, tokens->texts, count);
    gguf_writer_add_array(writer, TOKENIZER_KEY("token_type"), GGUF_I32, tokens->types, count);
    if (with_scores)
        gguf_writer_add_array(writer, TOKENIZER_KEY("scores"), GGUF_F32, tokens->scores, count);
    return true;
}
