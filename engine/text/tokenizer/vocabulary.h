/* A file's tokens: their text, which is borrowed from it, and their types. */
#pragma once

#include "engine/text/tokenizer/string_index.h"
#include "engine/text/tokenizer/tokenizer.h"

#define TOKENIZER_KEY(name) "tokenizer.ggml." name
#define SEPARATOR_ID_KEY TOKENIZER_KEY("seperator_token_id") /* so GGUF spells it */

/* What all but byte-level BPE store for a space. */
#define SPACE_MARK "\u2581"
enum { SPACE_MARK_SIZE = sizeof SPACE_MARK - 1 };

enum { WORDPIECE_MAX_CHARACTERS = 100 }; /* a longer word is unknown */

/* GGUF's numbers, but for the last. */
enum token_type {
    TOKEN_UNDEFINED,
    TOKEN_NORMAL,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,
    TOKEN_USER_DEFINED,
    TOKEN_UNUSED,
    TOKEN_BYTE,
    TOKEN_MARKUP, /* as user-defined, but it shapes a conversation, so a user cannot write it */
};

struct vocabulary {
    const struct gguf_string *texts;
    uint8_t *types; /* enum token_type */
    size_t size;
    struct string_index index;
};

/* Start from {0}, and free after a failure too. */
MUST_CHECK bool vocabulary_load(struct vocabulary *vocabulary, const struct gguf *file,
                                struct error *err);
void vocabulary_free(struct vocabulary *vocabulary);

/* These return TOKEN_NONE if there is no such token. */
int32_t vocabulary_find(const struct vocabulary *vocabulary, const char *text, size_t size);
int32_t vocabulary_find_text(const struct vocabulary *vocabulary, const char *text);

/* The byte that a token spelled `<0xXX>` stands for, or -1. */
int vocabulary_byte(const struct vocabulary *vocabulary, int32_t id);

/* Checks the id that `key` gave, which may also stand for TOKEN_NONE. */
MUST_CHECK bool vocabulary_take_id(const struct vocabulary *vocabulary, const char *key,
                                   int64_t value, int32_t *id, struct error *err);

/* `id` holds the default, which a small vocabulary may lack. */
MUST_CHECK bool vocabulary_read_id(const struct vocabulary *vocabulary, const struct gguf *file,
                                   const char *key, int32_t *id, struct error *err);

/* The array of strings under `key`. */
const struct gguf_value *vocabulary_strings(const struct gguf *file, const char *key,
                                            struct error *err);

/* The array under `key`, which must have an item for each token, or NULL if the key is absent. */
MUST_CHECK bool vocabulary_column(const struct vocabulary *vocabulary, const struct gguf *file,
                                  const char *key, const struct gguf_value **column,
                                  struct error *err);

static inline bool token_is_control(enum token_type type) {
    return type == TOKEN_CONTROL || type == TOKEN_UNKNOWN;
}

static inline bool token_is_reserved(enum token_type type) {
    return token_is_control(type) || type == TOKEN_MARKUP;
}

/* Special tokens are found in text before anything else, and their text is stored as it reads. */
static inline bool token_is_special(enum token_type type) {
    return token_is_reserved(type) || type == TOKEN_USER_DEFINED;
}
