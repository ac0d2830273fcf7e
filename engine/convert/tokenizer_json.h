/* The BPE or WordPiece model of a tokenizer.json. */
#pragma once

#include "engine/convert/scheme.h"
#include "engine/convert/tokens.h"

/* Sets the tokens, but for added ones. The merges become scores, or else go to the writer. */
MUST_CHECK bool tokenizer_json_read(const json_t *tokenizer, const struct scheme *scheme,
                                    struct tokens *tokens, struct gguf_writer *writer,
                                    struct error *err);
