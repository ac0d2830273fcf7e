/* The tokens and merges of a tokenizer.json, as GGUF's arrays. */
#pragma once

#include "engine/convert/scheme.h"
#include "engine/gguf/writer.h"

struct tokens;

/* `count` is the model's number of embeddings, up to which unused ids are padded. The result
 * borrows `tokenizer` and `settings`, which is tokenizer_config.json or NULL. */
struct tokens *tokens_new(const json_t *tokenizer, const json_t *settings, size_t count,
                          bool is_sentencepiece, struct error *err);
void tokens_free(struct tokens *tokens);

bool tokens_find(const struct tokens *tokens, const char *text, size_t *id);

MUST_CHECK bool tokens_write(const struct tokens *tokens, struct gguf_writer *writer,
                             struct error *err);
