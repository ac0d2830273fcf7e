/* JSON numbers that are multiples of another. */
#pragma once

#include "engine/grammar/grammar.h"

/* Narrows `*rule`, which matches numbers without an exponent. `step` is above 0, and is taken as it
 * is written in decimal. False if it has too many digits, and `*rule` is then left as it was. */
MUST_CHECK bool multiples_narrow(struct grammar *grammar, uint32_t *rule, double step);
