#include "engine/grammar/number_range.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_WHOLE_DIGITS = 18, EXACT_DIGITS = 15 };

/* A bound as a row of digits, without the point. */
struct limit {
    char digits[48];
    bool is_exclusive;
};

/* The numbers that have `n_whole` digits before the point. */
struct decade {
    struct grammar *grammar;
    int n_whole, n_digits;
    struct limit least, most;
};

static uint32_t digit_at(const struct decade *d, int place, int least, int most) {
    const uint32_t digit = grammar_byte(d->grammar, (uint8_t)least, (uint8_t)most);
    return place == d->n_whole ? SEQUENCE(d->grammar, grammar_text(d->grammar, "."), digit) : digit;
}

static uint32_t any_digits(const struct decade *d, int place) {
    struct grammar *g = d->grammar;
    const uint32_t digit = grammar_byte(g, '0', '9');
    if (place > d->n_whole)
        return grammar_repeat(g, digit, 0, (uint32_t)(d->n_digits - place));
    const uint32_t n_whole = (uint32_t)(d->n_whole - place);
    const uint32_t fraction = grammar_repeat(g, digit, 1, (uint32_t)(d->n_digits - d->n_whole));
    return SEQUENCE(g, grammar_repeat(g, digit, n_whole, n_whole),
                    grammar_optional(g, SEQUENCE(g, grammar_text(g, "."), fraction)));
}

static bool is_zero_from(const struct limit *limit, int place) {
    return limit->digits[place + strspn(limit->digits + place, "0")] == '\0';
}

/* The digits from `place` on, where those before equal the lower limit's, the upper's, or both. */
static uint32_t digits_from(const struct decade *d, int place, bool is_lowest, bool is_highest) {
    struct grammar *g = d->grammar;
    if (!is_highest && is_zero_from(&d->least, place) && !d->least.is_exclusive)
        return any_digits(d, place);
    const bool may_end =
        place >= d->n_whole &&
        (!is_lowest || (is_zero_from(&d->least, place) && !d->least.is_exclusive)) &&
        (!is_highest || !is_zero_from(&d->most, place) || !d->most.is_exclusive);
    uint32_t any = may_end ? RULE_EMPTY : RULE_NOTHING;
    const int low = is_lowest ? d->least.digits[place] : '0' - 1;
    const int high = is_highest ? d->most.digits[place] : '9' + 1;
    if (place == d->n_digits || low > high)
        return any;
    if (is_lowest)
        any = CHOICE(g, any,
                     SEQUENCE(g, digit_at(d, place, low, low),
                              digits_from(d, place + 1, true, low == high)));
    if (is_highest && low != high)
        any = CHOICE(
            g, any,
            SEQUENCE(g, digit_at(d, place, high, high), digits_from(d, place + 1, false, true)));
    return CHOICE(g, any,
                  SEQUENCE(g, digit_at(d, place, low + 1, high - 1), any_digits(d, place + 1)));
}

/* False if it rounds up into the next decade. */
static bool spell(const struct decade *d, struct bound bound, bool is_least, struct limit *limit) {
    const int n_fraction = d->n_digits - d->n_whole;
    char *text = limit->digits;
    snprintf(text, sizeof limit->digits, "%.*Lf", n_fraction, bound.value == 0 ? 0 : bound.value);
    const long double rounded = n_fraction ? strtod(text, NULL) : strtold(text, NULL);
    limit->is_exclusive =
        rounded == bound.value ? bound.is_exclusive : (rounded < bound.value) == is_least;
    char *point = text + strspn(text, "0123456789");
    if (*point)
        memmove(point, point + 1, strlen(point));
    return strlen(text) == (size_t)d->n_digits;
}

/* Of numbers without a sign. */
static uint32_t magnitudes(struct grammar *g, struct bound least, struct bound most,
                           bool is_whole) {
    uint32_t any = RULE_NOTHING;
    long double end = 1;
    for (int n_whole = 1; n_whole <= MAX_WHOLE_DIGITS; n_whole++) {
        const struct bound start = {n_whole == 1 ? 0 : end, false};
        end *= 10;
        struct decade d = {g, n_whole,
                           .n_digits = is_whole || n_whole > EXACT_DIGITS ? n_whole : EXACT_DIGITS};
        if (least.value >= end || most.value < start.value ||
            !spell(&d, least.value < start.value ? start : least, true, &d.least))
            continue;
        const bool is_cut = most.value < end && spell(&d, most, false, &d.most);
        any = CHOICE(g, any, digits_from(&d, 0, true, is_cut));
    }
    return any;
}

uint32_t number_range_rule(struct grammar *g, struct bound least, struct bound most,
                           bool is_whole) {
    const struct bound nearest = {most.value < 0 ? -most.value : 0,
                                  most.value >= 0 || most.is_exclusive};
    const struct bound farthest = {-least.value, least.is_exclusive};
    return CHOICE(g, magnitudes(g, least, most, is_whole),
                  SEQUENCE(g, grammar_text(g, "-"), magnitudes(g, nearest, farthest, is_whole)));
}
