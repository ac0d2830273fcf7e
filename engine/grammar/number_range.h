/* JSON numbers between two bounds. */
#pragma once

#include "engine/grammar/grammar.h"

struct bound {
    long double value; /* infinite if there is none */
    bool is_exclusive;
};

/* Numbers without an exponent. They have at most 18 digits before the point, and with a fraction at
 * most 15 in all, so that reading one as a double cannot carry it over a bound. */
uint32_t number_range_rule(struct grammar *grammar, struct bound least, struct bound most,
                           bool is_whole);
