/* The tokens that have a role: BOS, EOS, the separator, those that end generation, and those for
 * filling in the middle.
 *
 * Converters often leave these out or mistype them, so well-known ones are also found by their
 * text, and become control tokens. That changes how text is encoded too. */
#pragma once

#include "engine/text/tokenizer/vocabulary.h"

/* Ollama's key, for a model with more end tokens than the other keys hold. */
#define END_IDS_KEY TOKENIZER_KEY("eos_token_ids")
enum { MAX_END_IDS = 256 };

struct roles {
    int32_t bos, eos, separator; /* or TOKEN_NONE */
    int32_t fill_ids[N_FILL_ROLES];
    struct buffer end_ids; /* distinct int32_t */
};

/* The three ids hold their defaults, and `templates` is the source of the file's chat templates.
 * Changes the vocabulary's types. */
MUST_CHECK bool roles_assign(struct roles *roles, struct vocabulary *vocabulary,
                             const struct gguf *file, const char *templates, struct error *err);
void roles_free(struct roles *roles);

/* The well-known texts of tokens that end generation. */
const char *const *roles_end_spellings(size_t *count);
