/* Which tokens may come next in one answer, if it is to match a grammar and keep to a budget for
 * its thinking. One thread at a time. */
#pragma once

#include "engine/grammar/grammar.h"
#include "engine/grammar/lexicon.h"

struct constraint;

/* After so many tokens of thinking, the model is made to end it. A closing token that the answer's
 * grammar forbids is passed over. */
struct thinking_budget {
    struct grammar thinking; /* the answers so far that end within thinking; root 0 for no budget */
    size_t n_tokens;
    struct buffer closing; /* of int32_t */
};

/* Both are borrowed. Without a grammar, any token will do. */
struct constraint *constraint_new(const struct grammar *grammar, const struct lexicon *lexicon,
                                  struct error *err);
/* Before the first token. The budget is borrowed. */
MUST_CHECK bool constraint_limit_thinking(struct constraint *constraint,
                                          const struct thinking_budget *budget, struct error *err);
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
