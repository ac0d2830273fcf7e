/* Text to token ids and back, as a GGUF file's vocabulary defines them.
 *
 * A tokenizer borrows its file's strings, never changes once built, and may be used from any
 * thread. Ids are appended to a buffer of int32_t. */
#pragma once

#include <stdint.h>

#include "engine/base/buffer.h"
#include "engine/gguf/gguf.h"

enum { TOKEN_NONE = -1 };

struct tokenizer;

struct tokenizer *tokenizer_new(const struct gguf *file, struct error *err);
void tokenizer_free(struct tokenizer *tokenizer);

/* Keeps users' text from becoming the turn markers of a template other than the file's own. This
 * is the last step of building it. */
MUST_CHECK bool tokenizer_reserve_markers(struct tokenizer *tokenizer,
                                          const struct buffer *template, struct error *err);

struct tokenizer_input {
    const char *text;
    size_t size;
    bool add_special;   /* BOS and EOS where the vocabulary asks for them, or [CLS] and [SEP] */
    bool parse_special; /* the text of a control token becomes that token */
    /* Optional, one flag for each byte. No control token is parsed that covers a flagged byte. */
    const uint8_t *is_user_text;
};

MUST_CHECK bool tokenizer_encode(const struct tokenizer *tokenizer,
                                 const struct tokenizer_input *input, struct buffer *ids,
                                 struct error *err);

/* The ids of a prompt that is taken as it is, into an empty buffer. It may have been laid out by
 * hand, so its control tokens count, and it gets no second BOS. */
MUST_CHECK bool tokenizer_encode_prompt(const struct tokenizer *tokenizer, const char *text,
                                        size_t size, struct buffer *ids, struct error *err);

/* Appends a token's bytes, which may be part of a character. An unknown id has none. */
void tokenizer_decode(const struct tokenizer *tokenizer, int32_t id, bool show_control,
                      struct buffer *text);

size_t tokenizer_size(const struct tokenizer *tokenizer);
size_t tokenizer_longest_token(const struct tokenizer *tokenizer); /* in bytes, as stored */
int32_t tokenizer_bos(const struct tokenizer *tokenizer);          /* or TOKEN_NONE */
int32_t tokenizer_eos(const struct tokenizer *tokenizer);
bool tokenizer_adds_bos(const struct tokenizer *tokenizer);

/* What ends each text of a pair, or TOKEN_NONE. BERT's BOS is [CLS], so its pair is the first text
 * with `add_special`, the second without, and this. */
int32_t tokenizer_separator(const struct tokenizer *tokenizer);

/* The markers of a prompt for filling in the middle. Each is TOKEN_NONE if the model lacks it. */
enum fill_role { FILL_PREFIX, FILL_SUFFIX, FILL_MIDDLE, FILL_REPOSITORY, FILL_FILE, N_FILL_ROLES };
int32_t tokenizer_fill_id(const struct tokenizer *tokenizer, enum fill_role role);

/* The tokens that end generation. */
const int32_t *tokenizer_end_ids(const struct tokenizer *tokenizer, size_t *n_ids);
