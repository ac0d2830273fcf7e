/* Which tokens may come next in one answer, if it is to match a grammar. One thread at a time. */
#pragma once

#include "engine/grammar/grammar.h"
#include "engine/grammar/lexicon.h"

struct constraint;

/* Both are borrowed. */
struct constraint *constraint_new(const struct grammar *grammar, const struct lexicon *lexicon,
                                  struct error *err);
void constraint_free(struct constraint *constraint);

/* A token that ends the answer is allowed once the text matches. Other tokens need a text. */
bool constraint_allows(struct constraint *constraint, int32_t id);

/* Writes the allowed ids in rising order and counts them, or returns more than `room`. */
size_t constraint_list(struct constraint *constraint, int32_t *ids, size_t room);

/* The same, for after some further tokens. It has no effect on any other answer, and its own is
 * only a forecast: it is wrong if the grammar takes too much work, or memory runs out. */
size_t constraint_list_after(struct constraint *constraint, const int32_t *ahead, size_t n_ahead,
                             int32_t *ids, size_t room);

void constraint_advance(struct constraint *constraint, int32_t id);

/* Fails if the grammar took too much work, which makes earlier answers worthless. */
MUST_CHECK bool constraint_check(const struct constraint *constraint, struct error *err);
bool constraint_is_met(const struct constraint *constraint);
