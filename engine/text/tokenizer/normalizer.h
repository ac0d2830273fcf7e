/* Unicode normalisation, which some publishers apply to the text between special tokens.
 * Read-only once loaded. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/gguf/gguf.h"

/* Shoal's own key: "none", or a form. Without it, the pre-tokenizer's name decides. */
#define NORMALIZER_KEY "tokenizer.ggml.normalizer.form"
#define NO_NORMALIZER "none"

#define LOWERCASE_KEY "tokenizer.ggml.normalizer.lowercase"
#define STRIP_ACCENTS_KEY "tokenizer.ggml.normalizer.strip_accents"

struct normalizer {
    const struct UNormalizer2 *form; /* ICU's; NULL leaves text as it is */
};

bool normalizer_is_form(const char *name); /* NFC, NFD, NFKC or NFKD */

/* `name` must be a form. */
MUST_CHECK bool normalizer_open(struct normalizer *normalizer, const char *name, struct error *err);

/* `usual` is the form for a file that names none, or NULL. Refuses the keys of other normalisers,
 * but not those for case and accents if `is_folded_later`. */
MUST_CHECK bool normalizer_load(struct normalizer *normalizer, const struct gguf *file,
                                const char *usual, bool is_folded_later, struct error *err);

/* It must have a form. Bytes that are not UTF-8 pass through. */
void normalizer_append(const struct normalizer *normalizer, const char *text, size_t size,
                       struct buffer *out);
