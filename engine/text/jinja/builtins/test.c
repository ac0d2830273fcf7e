/* The tests of `value is name`. Those of letter case are in case.c. */
#include "engine/text/jinja/arithmetic.h"
#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/compare.h"

#define KIND(name) (1 << VALUE_##name)

enum {
    NUMBERS = KIND(BOOL) | KIND(INTEGER) | KIND(FLOAT),
    /* In Python, whatever has a length and items. */
    SEQUENCES =
        KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
    CALLABLES = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION),
};

static struct value is_of_kinds(const struct call *call) {
    return value_bool(call->variant & (1 << call->self.kind));
}

static struct value is_iterable(const struct call *call) {
    return value_bool(value_is_iterable(call->self));
}

static struct value is_boolean(const struct call *call) {
    return value_bool(call->self.kind == VALUE_BOOL && call->self.integer == call->variant);
}

static struct value is_escaped(const struct call *call) {
    return value_bool(call->self.is_markup);
}

/* Whether dividing by the argument, or else by two, leaves the variant. */
static struct value has_remainder(const struct call *call) {
    const struct value divisor = value_or(call->arguments[0], value_integer(2));
    const struct value rest = arithmetic_apply(call->rt, ARITHMETIC_MODULO, call->self, divisor);
    return value_bool(compare_values(call->rt, COMPARE_EQUAL, rest, value_integer(call->variant)));
}

static struct value compares(const struct call *call) {
    return value_bool(compare_values(call->rt, call->variant, call->self, call->arguments[0]));
}

static struct value is_same(const struct call *call) {
    const struct value a = call->self, b = call->arguments[0];
    if (a.kind != b.kind || a.kind == VALUE_UNDEFINED)
        return value_bool(false);
    const bool is_object = a.kind > VALUE_STRING;
    return value_bool(compare_equal(call->rt, &a, &b) && (!is_object || a.identity == b.identity));
}

static struct value names_builtin(const struct call *call) {
    return value_bool(call->self.kind == VALUE_STRING &&
                      builtin_find(call->rt, (unsigned)call->variant, call->self.string));
}

const struct builtin builtins_test[] = {
    {"defined", "", is_of_kinds, ~KIND(UNDEFINED), AS_TEST},
    {"undefined", "", is_of_kinds, KIND(UNDEFINED), AS_TEST},
    {"none", "", is_of_kinds, KIND(NONE), AS_TEST},
    {"boolean", "", is_of_kinds, KIND(BOOL), AS_TEST},
    {"integer", "", is_of_kinds, KIND(INTEGER), AS_TEST},
    {"float", "", is_of_kinds, KIND(FLOAT), AS_TEST},
    {"number", "", is_of_kinds, NUMBERS, AS_TEST},
    {"string", "", is_of_kinds, KIND(STRING), AS_TEST},
    {"mapping", "", is_of_kinds, KIND(DICT), AS_TEST},
    {"sequence", "", is_of_kinds, SEQUENCES, AS_TEST},
    {"callable", "", is_of_kinds, CALLABLES, AS_TEST},
    {"iterable", "", is_iterable, 0, AS_TEST},
    {"true", "", is_boolean, true, AS_TEST},
    {"false", "", is_boolean, false, AS_TEST},
    {"escaped", "", is_escaped, 0, AS_TEST},
    {"odd", "", has_remainder, 1, AS_TEST},
    {"even", "", has_remainder, 0, AS_TEST},
    {"divisibleby", "num", has_remainder, 0, AS_TEST},
    {"sameas", "other", is_same, 0, AS_TEST},
    {"filter", "", names_builtin, AS_FILTER, AS_TEST},
    {"test", "", names_builtin, AS_TEST, AS_TEST},
    {"in", "seq", compares, COMPARE_IN, AS_TEST},
    {"==", "other", compares, COMPARE_EQUAL, AS_TEST},
    {"eq", "other", compares, COMPARE_EQUAL, AS_TEST},
    {"equalto", "other", compares, COMPARE_EQUAL, AS_TEST},
    {"!=", "other", compares, COMPARE_NOT_EQUAL, AS_TEST},
    {"ne", "other", compares, COMPARE_NOT_EQUAL, AS_TEST},
    {"<", "other", compares, COMPARE_LESS, AS_TEST},
    {"lt", "other", compares, COMPARE_LESS, AS_TEST},
    {"lessthan", "other", compares, COMPARE_LESS, AS_TEST},
    {"<=", "other", compares, COMPARE_LESS_EQUAL, AS_TEST},
    {"le", "other", compares, COMPARE_LESS_EQUAL, AS_TEST},
    {">", "other", compares, COMPARE_GREATER, AS_TEST},
    {"gt", "other", compares, COMPARE_GREATER, AS_TEST},
    {"greaterthan", "other", compares, COMPARE_GREATER, AS_TEST},
    {">=", "other", compares, COMPARE_GREATER_EQUAL, AS_TEST},
    {"ge", "other", compares, COMPARE_GREATER_EQUAL, AS_TEST},
    {0},
};
