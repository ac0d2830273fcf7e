/* A file's merges, "left right" each, of which the earlier is made first. Read-only once loaded. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/text/tokenizer/string_index.h"

/* Free it with string_index_free. */
MUST_CHECK bool merge_list_load(struct string_index *merges, const struct gguf *file,
                                struct error *err);

/* Makes `scratch` large enough to rank any pair within a text of `size` bytes. */
MUST_CHECK bool merge_list_make_room(struct buffer *scratch, size_t size, struct error *err);

/* A pair's rank, as a merger asks for it. */
uint32_t merge_list_rank(const struct string_index *merges, struct buffer *scratch,
                         const char *text, size_t left_size, size_t right_size);
