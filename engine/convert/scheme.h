/* Recognises which of GGUF's tokenizers a tokenizer.json describes, from its structure. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "engine/base/error.h"

#define SPACE_MARK "\u2581"
#define NO_TOKEN SIZE_MAX

enum special { SPECIAL_BOS, SPECIAL_EOS, SPECIAL_UNKNOWN, SPECIAL_PADDING, SPECIAL_COUNT };

struct scheme {
    bool is_sentencepiece;     /* otherwise byte-level BPE */
    const char *pre_tokenizer; /* GGUF's name for it */
    const char *normal_form;   /* such as "NFC", or NULL; borrowed */
    bool adds_space_prefix, adds_bos, adds_eos;
    const char *added[SPECIAL_COUNT]; /* the BOS and EOS that it adds, if it names them; borrowed */
    size_t ids[SPECIAL_COUNT];        /* for where no other file names them; or NO_TOKEN */
};

MUST_CHECK bool scheme_recognise(const json_t *tokenizer, struct scheme *scheme, struct error *err);
