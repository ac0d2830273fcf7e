/* A step is a divisor times a power of ten. A number's digits are read as in long division by that
 * divisor, with one rule for each remainder. */
#include "engine/grammar/multiples.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/grammar/intersection.h"

enum { MAX_DIVISOR = 1024, MAX_POWER = 15, EXACT_DIGITS = 15, RULES_PER_REMAINDER = 36 };

struct step {
    uint32_t divisor;
    int power;
};

static bool split(double value, struct step *step) {
    char text[32];
    snprintf(text, sizeof text, "%.*e", EXACT_DIGITS - 1, value);
    const bool is_exact = strtod(text, NULL) == value;
    text[1] = text[0]; /* over the point */
    char *end;
    uint64_t digits = strtoull(text + 1, &end, 10);
    step->power = (int)strtol(end + 1, NULL, 10) - (EXACT_DIGITS - 1);
    for (; digits && digits % 10 == 0; digits /= 10)
        step->power++;
    step->divisor = (uint32_t)digits;
    return is_exact && digits && digits <= MAX_DIVISOR && abs(step->power) <= MAX_POWER;
}

/* One digit, and then the rule of the remainder that it leaves. */
static uint32_t next_digit(struct grammar *g, uint32_t remainder, uint32_t divisor,
                           const uint32_t *rules) {
    uint32_t any = RULE_NOTHING;
    for (uint8_t digit = 0; digit < 10; digit++)
        any = CHOICE(g, any,
                     SEQUENCE(g, grammar_byte(g, '0' + digit, '0' + digit),
                              rules[(remainder * 10 + digit) % divisor]));
    return any;
}

/* The number may end if the zeros that it leaves out, whose value is `scale`, leave no remainder.
 */
static uint32_t end_if_even(uint32_t remainder, uint32_t scale, uint32_t divisor) {
    return remainder * scale % divisor == 0 ? RULE_EMPTY : RULE_NOTHING;
}

static uint32_t magnitudes(struct grammar *g, struct step step) {
    const uint32_t divisor = step.divisor, zero = grammar_text(g, "0");
    uint32_t fractions[MAX_DIVISOR] = {grammar_repeat(g, zero, 0, UNBOUNDED)}, later[MAX_DIVISOR];
    uint32_t scale = 1;
    for (int place = step.power; place < 0; place++) { /* from the last place back to the point */
        memcpy(later, fractions, sizeof later);
        scale = scale * 10 % divisor;
        for (uint32_t r = 0; r < divisor; r++)
            fractions[r] =
                CHOICE(g, end_if_even(r, scale, divisor), next_digit(g, r, divisor, later));
    }
    const uint32_t n_zeros = step.power > 0 ? (uint32_t)step.power : 0;
    const uint32_t zeros = grammar_repeat(g, zero, n_zeros, n_zeros), point = grammar_text(g, ".");
    uint32_t wholes[MAX_DIVISOR] = {0};
    for (uint32_t r = 0; r < divisor; r++)
        wholes[r] = grammar_declare_ending(g);
    for (uint32_t r = 0; r < divisor; r++) {
        const uint32_t end =
            CHOICE(g, end_if_even(r, scale, divisor), SEQUENCE(g, point, fractions[r]));
        grammar_define(g, wholes[r],
                       CHOICE(g, SEQUENCE(g, zeros, end), next_digit(g, r, divisor, wholes)));
    }
    return CHOICE(g, zero, wholes[0]);
}

bool multiples_narrow(struct grammar *g, uint32_t *rule, double value) {
    struct step step;
    if (!split(value, &step))
        return false;
    const size_t n_places = step.power < 0 ? (size_t)(1 - step.power) : 1;
    return grammar_has_room(g, n_places * step.divisor * RULES_PER_REMAINDER) &&
           grammar_intersect(
               g, rule,
               SEQUENCE(g, grammar_optional(g, grammar_text(g, "-")), magnitudes(g, step)));
}
