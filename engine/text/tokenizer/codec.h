/* One way of turning ordinary text into tokens and back: a value of `tokenizer.ggml.model`. */
#pragma once

#include "engine/text/tokenizer/special.h"
#include "engine/text/tokenizer/text_sink.h"

/* What a file gets when it does not say, and what the model needs whatever the file says. */
struct codec_defaults {
    int32_t bos, eos;
    bool add_bos;
    const char *normal_form; /* or NULL */
    bool needs_bos;
    bool needs_separator; /* after a text, in place of EOS; `eos` is then the separator */
    bool folds_text;      /* the codec obeys the keys for case and accents */
};

/* One call of tokenizer_encode. */
struct codec_job {
    const char *text;
    const struct fragment *fragments;
    size_t n_fragments;
    /* Merges can spell a reserved token too. If this is set, its parts are emitted instead. */
    bool avoid_reserved;
    struct buffer *ids;
};

/* A codec's state borrows the vocabulary and the file, and is read-only once loaded. */
struct codec {
    const char *name;
    size_t state_size; /* it starts as zeros */
    bool (*load)(void *state, const struct vocabulary *vocabulary, const struct gguf *file,
                 struct codec_defaults *defaults, struct error *err);
    void (*unload)(void *state); /* also after a failed load */
    bool (*encode)(const void *state, const struct codec_job *job, struct error *err);
    /* Appends the bytes that a normal token's stored text stands for. */
    void (*decode)(struct gguf_string stored, struct buffer *text);
};

extern const struct codec codec_sentencepiece, codec_bpe, codec_gemma4, codec_wordpiece;

/* The `decode` of a vocabulary that has SPACE_MARK for a space. */
void codec_unmark_spaces(struct gguf_string stored, struct buffer *text);

/* Appends the token that is stored as `text`, if there is one that the job may use. */
bool codec_emit_whole(const struct codec_job *job, const struct vocabulary *vocabulary,
                      const char *text, size_t size);

/* Appends the job's special tokens, and hands each stretch between them to `encode_text`. */
MUST_CHECK bool codec_emit_fragments(const struct codec_job *job, text_sink *encode_text,
                                     void *context, struct error *err);
