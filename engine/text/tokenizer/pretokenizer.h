/* Cuts text into the pieces that byte-level BPE merges within: a value of `tokenizer.ggml.pre`.
 * Read-only once built. */
#pragma once

#include "engine/gguf/gguf.h"
#include "engine/text/tokenizer/text_sink.h"

struct pretokenizer;

struct pretokenizer *pretokenizer_new(struct gguf_string name, struct error *err);
void pretokenizer_free(struct pretokenizer *pretokenizer);

/* What the name implies besides the cuts, which no key of the file says. */
struct pretokenizer_traits {
    bool ignore_merges;      /* a piece that is a token is emitted whole */
    bool add_bos;            /* by default */
    const char *normal_form; /* by default; or NULL */
};
struct pretokenizer_traits pretokenizer_traits(const struct pretokenizer *pretokenizer);

/* `text` must be valid UTF-8. */
MUST_CHECK bool pretokenizer_split(const struct pretokenizer *pretokenizer, const char *text,
                                   size_t size, text_sink *sink, void *context, struct error *err);
