/* A vocabulary as GGUF holds it: for each id a text, a type and a score. */
#pragma once

#include "engine/gguf/writer.h"
#include "engine/text/tokenizer/vocabulary.h"

struct tokens;

/* `count` is the model's number of embeddings, up to which unused ids are padded. */
struct tokens *tokens_new(size_t count, struct error *err);
void tokens_free(struct tokens *tokens);
size_t tokens_count(const struct tokens *tokens);

/* This copies the text, and replaces any earlier one. */
MUST_CHECK bool tokens_set(struct tokens *tokens, size_t id, struct gguf_string text,
                           enum token_type type, struct error *err);
void tokens_set_score(struct tokens *tokens, size_t id, float score);

const struct gguf_string *tokens_texts(const struct tokens *tokens); /* by id */
enum token_type tokens_type(const struct tokens *tokens, size_t id);
bool tokens_find(const struct tokens *tokens, const char *text, size_t *id);

/* Only SentencePiece has scores. Fails if two ids have one text, on which llama.cpp aborts. */
MUST_CHECK bool tokens_write(struct tokens *tokens, bool with_scores, struct gguf_writer *writer,
                             struct error *err);
