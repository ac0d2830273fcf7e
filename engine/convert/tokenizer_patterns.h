/* GGUF's names for the ways in which a tokenizer.json cuts text for byte-level BPE. */
#pragma once

#include <jansson.h>

#include "engine/base/buffer.h"
#include "engine/base/error.h"

/* A pre-tokenizer is described by its steps, each ended by a line break. A step is its pattern, or
 * one of these. */
#define GPT2_STEP "ByteLevel\n"
#define PUNCTUATION_STEP "Punctuation\n"

void patterns_append_step(struct buffer *steps, const char *pattern);

/* `tokenizer` is the whole file, by which those with the same steps are told apart. */
const char *patterns_name(const struct buffer *steps, const json_t *tokenizer, struct error *err);

bool patterns_has_added_token(const json_t *tokenizer, const char *text);
