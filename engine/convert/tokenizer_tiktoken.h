/* tiktoken.model, as Kimi K2 has it: a line for each token, with its bytes in base64 and its id. */
#pragma once

#include <jansson.h>

#include "engine/base/mapping.h"
#include "engine/convert/scheme.h"
#include "engine/convert/tokens.h"

/* Sets the scheme and the tokens, but for added ones. The merges go to the writer. `settings` is
 * tokenizer_config.json, or NULL. */
MUST_CHECK bool tokenizer_tiktoken_read(struct mapping file, json_t *settings,
                                        struct scheme *scheme, struct tokens *tokens,
                                        struct gguf_writer *writer, struct error *err);
