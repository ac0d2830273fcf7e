/* A folder's tokenizer files as GGUF metadata: tokens, merges, special ids and chat templates. */
#pragma once

#include "engine/base/observer.h"
#include "engine/convert/config.h"
#include "engine/gguf/writer.h"

/* Also writes the model's name, which may be NULL: readers choose tokenizer rules by it. */
MUST_CHECK bool vocabulary_write(struct folder folder, const char *name,
                                 const struct config *config, struct gguf_writer *writer,
                                 const struct observer *observer, struct error *err);
