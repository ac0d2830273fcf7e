/* The regular expressions of JSON Schema. */
#pragma once

#include "engine/grammar/grammar.h"

/* The inside of a JSON string in which the pattern is found. `anything` stands for the text around
 * a match, where no anchor forbids that. If some of the pattern cannot be enforced, this fails, but
 * still gives a rule that matches those strings and more. */
MUST_CHECK bool pattern_rule(struct grammar *grammar, const char *pattern, size_t size,
                             uint32_t anything, uint32_t *rule, struct error *err);
