/* Finds a string's position in a borrowed array of them. Read-only once built. */
#pragma once

#include "engine/gguf/gguf.h"

struct string_index {
    const struct gguf_string *strings;
    struct string_slot *slots;
    size_t mask;
};

/* Of equal strings, the first is the one that is found. */
MUST_CHECK bool string_index_build(struct string_index *index, const struct gguf_string *strings,
                                   size_t count, struct error *err);
void string_index_free(struct string_index *index);

int32_t string_index_find(const struct string_index *index, const char *text,
                          size_t size); /* or -1 */
