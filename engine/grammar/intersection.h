/* The texts that two rules have in common, or that only the first has. */
#pragma once

#include "engine/grammar/grammar.h"

/* Both must be regular: no declared rule in them is still undefined, or comes back other than at
 * its own end. False if the result would be too large, and `*rule` is then left as it was. */
MUST_CHECK bool grammar_intersect(struct grammar *grammar, uint32_t *rule, uint32_t other);
MUST_CHECK bool grammar_subtract(struct grammar *grammar, uint32_t *rule, uint32_t other);
