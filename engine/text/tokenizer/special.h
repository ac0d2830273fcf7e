/* Cuts text at its special tokens. The longest ones go first, each length across all the text that
 * is left, which is not the same as one scan from the left. Read-only once built. */
#pragma once

#include "engine/text/tokenizer/vocabulary.h"

struct specials {
    const struct vocabulary *vocabulary;
    struct buffer groups; /* one for each length, longest first */
    bool strip_spaces;    /* after a special token, as Phi-3 does */
};

/* Start from {0}, and free after a failure too. The vocabulary is borrowed; which tokens are
 * special is final. */
MUST_CHECK bool specials_build(struct specials *specials, const struct vocabulary *vocabulary,
                               const struct gguf *file, struct error *err);
void specials_free(struct specials *specials);

bool specials_has_word(struct gguf_string text, const char *word); /* in any case */

/* Whether llama.cpp takes a model of this general.name for Phi-3. */
bool specials_is_phi3_name(struct gguf_string name);

/* A special token, or with TOKEN_NONE a stretch of other text that is not empty. */
struct fragment {
    int32_t id;
    uint32_t start, end;
};

/* Appends the input's fragments in order. Its size must fit their offsets. */
void specials_split(const struct specials *specials, const struct tokenizer_input *input,
                    struct buffer *fragments);
