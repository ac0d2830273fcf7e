/* The text of every token as an answer shows it, in an order that suits a search by prefix.
 *
 * It never changes once built, and may be used from any thread. */
#pragma once

#include "engine/text/tokenizer/tokenizer.h"

struct piece {
    const char *text;
    uint32_t size;
    uint32_t n_shared; /* bytes that it starts with in common with the piece before it */
    int32_t id;
};

struct lexicon {
    struct piece *pieces; /* sorted by their text; a token that ends an answer has none */
    uint32_t *places;     /* by id */
    size_t count, longest;
    const int32_t *end_ids; /* the tokenizer's */
    size_t n_end_ids;
    struct buffer text;
};

/* Control tokens have no text, except those that one of the texts in `shown` contains. That ends
 * with NULL. Clear the lexicon even if this fails. */
MUST_CHECK bool lexicon_init(struct lexicon *lexicon, const struct tokenizer *tokenizer,
                             const char *const *shown, struct error *err);
void lexicon_clear(struct lexicon *lexicon);

static inline const struct piece *lexicon_piece(const struct lexicon *lexicon, int32_t id) {
    return &lexicon->pieces[lexicon->places[id]];
}

bool lexicon_is_end(const struct lexicon *lexicon, int32_t id);
