/* SentencePiece's tokenizer.model, a protocol buffer. */
#pragma once

#include "engine/base/mapping.h"
#include "engine/convert/scheme.h"
#include "engine/convert/tokens.h"

/* Sets the scheme and the tokens, but for added ones. */
MUST_CHECK bool tokenizer_model_read(struct mapping file, struct scheme *scheme,
                                     struct tokens *tokens, struct error *err);
