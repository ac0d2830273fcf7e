/* BERT's way from a text to its words: it cleans the text, may fold its case and accents, and cuts
 * at spaces and around each punctuation mark and CJK ideograph. Read-only once loaded. */
#pragma once

#include "engine/text/tokenizer/normalizer.h"
#include "engine/text/tokenizer/text_sink.h"

/* Shoal's own keys, beside those of normalizer.h. Both are true unless a file says otherwise. */
#define CLEAN_TEXT_KEY "tokenizer.ggml.normalizer.clean_text"
#define SPLIT_CJK_KEY "tokenizer.ggml.normalizer.split_cjk"

struct bert_words {
    bool cleans, splits_cjk, lowers, strips_accents;
    struct normalizer nfd;
};

/* `lowers` is for a file that does not say. */
MUST_CHECK bool bert_words_load(struct bert_words *words, const struct gguf *file, bool lowers,
                                struct error *err);

/* The words are valid UTF-8. A byte of `text` that is not counts as U+FFFD. */
MUST_CHECK bool bert_words_split(const struct bert_words *words, const char *text, size_t size,
                                 text_sink *sink, void *context, struct error *err);
