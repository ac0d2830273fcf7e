/* Recognises which of GGUF's tokenizers a tokenizer.json describes, from its structure. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "engine/base/error.h"

#define NO_TOKEN SIZE_MAX

enum special { SPECIAL_BOS, SPECIAL_EOS, SPECIAL_UNKNOWN, SPECIAL_PADDING, SPECIAL_COUNT };

enum scheme_kind { SCHEME_BYTE_LEVEL, SCHEME_SENTENCEPIECE, SCHEME_GEMMA4, SCHEME_WORDPIECE };

struct scheme {
    enum scheme_kind kind;
    const char *pre_tokenizer;     /* GGUF's name for it */
    const char *normal_form;       /* such as "NFC", or NULL; borrowed */
    const json_t *bert_normalizer; /* or NULL; borrowed */
    bool adds_space_prefix, adds_bos, adds_eos;
    const char *added[SPECIAL_COUNT]; /* the BOS and EOS that it adds, if it names them; borrowed */
    size_t ids[SPECIAL_COUNT];        /* for where no other file names them; or NO_TOKEN */
};

/* Whether it stores SPACE_MARK for a space, and has tokens like <0x0A>. */
static inline bool scheme_has_byte_fallback(const struct scheme *scheme) {
    return scheme->kind == SCHEME_SENTENCEPIECE || scheme->kind == SCHEME_GEMMA4;
}

MUST_CHECK bool scheme_recognise(const json_t *tokenizer, struct scheme *scheme, struct error *err);
