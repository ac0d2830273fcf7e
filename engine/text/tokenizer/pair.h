/* A query and a document as one input for a reranker. Both stay text, whatever they spell. */
#pragma once

#include "engine/text/tokenizer/tokenizer.h"

/* The file's `rerank` template lays a pair out. Without one, separators do. */
struct pair_format {
    const struct tokenizer *tokenizer;
    struct gguf_string template;
};

/* It borrows both. */
MUST_CHECK bool pair_format_init(struct pair_format *format, const struct gguf *file,
                                 const struct tokenizer *tokenizer, struct error *err);

/* Appends the pair's ids. */
MUST_CHECK bool pair_encode(const struct pair_format *format, struct gguf_string query,
                            struct gguf_string document, struct buffer *ids, struct error *err);
