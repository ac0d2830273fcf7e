/* `tokenizer_driver MODEL` encodes many texts in one process. It reads a JSON array of strings and
 * prints an array of their ids, with BOS and control tokens as `shoal tokenize` has them. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/text/tokenizer/tokenizer.h"

static bool append_ids(const struct tokenizer *tokenizer, const json_t *text, json_t *results,
                       struct error *err) {
    const struct tokenizer_input input = {json_string_value(text), json_string_length(text),
                                          .add_special = true, .parse_special = true};
    struct buffer ids = {0};
    const bool ok = tokenizer_encode(tokenizer, &input, &ids, err);
    json_t *result = json_array();
    for (size_t i = 0; i < BUFFER_COUNT(&ids, int32_t); i++)
        json_array_append_new(result, json_integer(BUFFER_ITEMS(&ids, int32_t)[i]));
    json_array_append_new(results, result);
    buffer_free(&ids);
    return ok;
}

static bool encode_input(const struct tokenizer *tokenizer, struct error *err) {
    json_error_t syntax;
    json_t *texts = json_loadf(stdin, JSON_ALLOW_NUL, &syntax), *results = json_array();
    bool ok = texts || fail(err, "%s", syntax.text);
    for (size_t i = 0; ok && i < json_array_size(texts); i++)
        ok = append_ids(tokenizer, json_array_get(texts, i), results, err);
    json_dumpf(results, stdout, JSON_COMPACT);
    json_decref(results);
    json_decref(texts);
    return ok;
}

int main(int argc, char **argv) {
    struct error err = {"usage: tokenizer_driver MODEL < TEXTS.json"};
    struct gguf *file = argc == 2 ? gguf_open(argv[1], &err) : NULL;
    struct tokenizer *tokenizer = file ? tokenizer_new(file, &err) : NULL;
    const bool ok = tokenizer && encode_input(tokenizer, &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    tokenizer_free(tokenizer);
    gguf_free(file);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
