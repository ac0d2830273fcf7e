#include "engine/text/tokenizer/vocabulary.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

const struct gguf_value *vocabulary_strings(const struct gguf *file, const char *key,
                                            struct error *err) {
    const struct gguf_value *value = gguf_find_value(file, key);
    if (value && value->is_array && value->type == GGUF_STRING)
        return value;
    error_set(err, "%s %s; convert the model again", key,
              value ? "is not an array of strings" : "is missing");
    return NULL;
}

bool vocabulary_column(const struct vocabulary *vocabulary, const struct gguf *file,
                       const char *key, const struct gguf_value **column, struct error *err) {
    *column = gguf_find_value(file, key);
    if (*column && (*column)->count < vocabulary->size)
        return fail(err, "%s has %zu entries for %zu tokens; convert the model again", key,
                    (*column)->count, vocabulary->size);
    return true;
}

static bool load_types(struct vocabulary *vocabulary, const struct gguf *file, struct error *err) {
    const struct gguf_value *types;
    if (!vocabulary_column(vocabulary, file, TOKENIZER_KEY("token_type"), &types, err))
        return false;
    vocabulary->types = malloc(vocabulary->size);
    if (!vocabulary->types)
        return fail_no_memory(err);
    for (size_t id = 0; id < vocabulary->size; id++) {
        int64_t type = TOKEN_NORMAL;
        if (types && !gguf_integer_at(types, id, &type, err))
            return false;
        if (type < TOKEN_UNDEFINED || type > TOKEN_BYTE)
            return fail(err, "token %zu has the type %lld, but types go from 0 to %d", id,
                        (long long)type, TOKEN_BYTE);
        if (type == TOKEN_BYTE && vocabulary_byte(vocabulary, (int32_t)id) < 0)
            return fail(err, "token %zu is a byte, so it should read like <0x0A>, not \"%s\"", id,
                        gguf_quote(vocabulary->texts[id]).text);
        vocabulary->types[id] = (uint8_t)type;
    }
    return true;
}

bool vocabulary_load(struct vocabulary *vocabulary, const struct gguf *file, struct error *err) {
    const struct gguf_value *tokens = vocabulary_strings(file, TOKENIZER_KEY("tokens"), err);
    if (!tokens)
        return false;
    if (tokens->count == 0)
        return fail(err, TOKENIZER_KEY("tokens") " is empty; convert the model again");
    vocabulary->texts = tokens->strings;
    vocabulary->size = tokens->count;
    if (!string_index_build(&vocabulary->index, tokens->strings, tokens->count, err))
        return fail_within(err, TOKENIZER_KEY("tokens"));
    return load_types(vocabulary, file, err);
}

void vocabulary_free(struct vocabulary *vocabulary) {
    string_index_free(&vocabulary->index);
    free(vocabulary->types);
}

int32_t vocabulary_find(const struct vocabulary *vocabulary, const char *text, size_t size) {
    return string_index_find(&vocabulary->index, text, size);
}

int32_t vocabulary_find_text(const struct vocabulary *vocabulary, const char *text) {
    return vocabulary_find(vocabulary, text, strlen(text));
}

int vocabulary_byte(const struct vocabulary *vocabulary, int32_t id) {
    const struct gguf_string text = vocabulary->texts[id];
    if (text.size != strlen("<0xXX>") || memcmp(text.data, "<0x", 3) != 0 ||
        !isxdigit((unsigned char)text.data[3]) || !isxdigit((unsigned char)text.data[4]) ||
        text.data[5] != '>')
        return -1;
    return (int)strtol((char[]){text.data[3], text.data[4], '\0'}, NULL, 16);
}

bool vocabulary_take_id(const struct vocabulary *vocabulary, const char *key, int64_t value,
                        int32_t *id, struct error *err) {
    if (value == UINT32_MAX)
        value = TOKEN_NONE;
    if (value < TOKEN_NONE || value >= (int64_t)vocabulary->size)
        return fail(err, "%s is %lld, but there are only %zu tokens; convert the model again", key,
                    (long long)value, vocabulary->size);
    *id = (int32_t)value;
    return true;
}

bool vocabulary_read_id(const struct vocabulary *vocabulary, const struct gguf *file,
                        const char *key, int32_t *id, struct error *err) {
    int64_t value = (size_t)*id < vocabulary->size ? *id : TOKEN_NONE;
    return gguf_get_integer(file, key, &value, err) &&
           vocabulary_take_id(vocabulary, key, value, id, err);
}
