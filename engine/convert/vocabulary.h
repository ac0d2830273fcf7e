/* A folder's tokenizer files as GGUF metadata: tokens, merges, special ids and chat templates. */
#pragma once

#include "engine/base/observer.h"
#include "engine/convert/config.h"

MUST_CHECK bool vocabulary_write(const char *folder, const struct config *config,
                                 struct gguf_writer *writer, const struct observer *observer,
                                 struct error *err);
