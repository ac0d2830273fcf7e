/* Finds that a prompt cannot fit a context, without rendering or tokenizing all of it.
 *
 * It is given the texts that the prompt will hold, and counts their tokens a slice at a time. The
 * count is a lower bound, so what passes may still be too long. Less than a slice is never counted:
 * such a prompt is cheap to make, and its refusal can then give its exact length. */
#pragma once

#include "engine/text/tokenizer/tokenizer.h"

/* Set the first two, and leave the rest zero. */
struct gauge {
    const struct tokenizer *tokenizer;
    size_t n_context;
    size_t n_tokens;
    struct buffer slice;
};

/* Fails only if the texts so far exceed the context. */
MUST_CHECK bool gauge_add(struct gauge *gauge, const char *text, size_t size, struct error *err);

/* Frees it, and leaves it ready for another prompt. */
void gauge_clear(struct gauge *gauge);
