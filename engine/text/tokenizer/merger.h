/* The step that SentencePiece and BPE share: starting from characters, keep joining the adjacent
 * pair of the lowest rank, the leftmost of equals, until no pair has one. O(n log n).
 *
 * A merger is one thread's scratch space, reused from text to text. */
#pragma once

#include <stdint.h>

#include "engine/base/buffer.h"
#include "engine/text/tokenizer/text_sink.h"

#define MERGER_NO_RANK UINT32_MAX

struct merger {
    /* The pair's text is `left_size` bytes at `text` and the `right_size` that follow. */
    uint32_t (*rank)(void *context, const char *text, size_t left_size, size_t right_size);
    text_sink *emit; /* gets the final symbols */
    void *context;
    struct buffer symbols, tournament;
};

/* `size` is below UINT32_MAX. */
MUST_CHECK bool merger_run(struct merger *merger, const char *text, size_t size, struct error *err);
void merger_free(struct merger *merger);

/* The length that a character's first byte announces, valid or not, within `size`. */
size_t merger_character_size(const char *text, size_t size);
