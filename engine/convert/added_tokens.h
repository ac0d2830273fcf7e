/* Tokens that are found in a text before its model sees it. Three files may list them. */
#pragma once

#include "engine/base/observer.h"
#include "engine/convert/folder.h"
#include "engine/convert/tokens.h"

/* `files` are NULL where absent. Tokens for which the model has no embedding are left out. */
MUST_CHECK bool added_tokens_read(json_t *const files[FILE_COUNT], bool marks_spaces,
                                  struct tokens *tokens, const struct observer *observer,
                                  struct error *err);

/* GGUF matches a user-defined token in the text as typed, where SentencePiece has marked spaces. */
void added_tokens_unmark_spaces(struct buffer *text);
