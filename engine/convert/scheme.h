/* Recognises which of GGUF's tokenizers a tokenizer.json describes, from its structure. */
#pragma once

#include <jansson.h>

#include "engine/base/error.h"

struct scheme {
    bool is_sentencepiece;     /* otherwise byte-level BPE */
    const char *pre_tokenizer; /* GGUF's name for it */
    bool adds_space_prefix, adds_bos, adds_eos;
};

MUST_CHECK bool scheme_recognise(const json_t *tokenizer, struct scheme *scheme, struct error *err);
