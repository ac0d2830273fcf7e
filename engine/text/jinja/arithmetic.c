#include "engine/text/jinja/arithmetic.h"

#include <math.h>

#include "engine/text/jinja/interpolate.h"
#include "engine/text/jinja/print.h"

const char *arithmetic_symbol(enum arithmetic operation) {
    static const char *const symbols[] = {"+", "-", "*", "/", "//", "%", "**", "~"};
    return symbols[operation];
}

void arithmetic_overflow(struct runtime *rt) {
    runtime_raise(rt, "an integer does not fit in 64 bits");
}

int64_t arithmetic_truncate(struct runtime *rt, double real) {
    if (!(real >= -0x1p63 && real < 0x1p63))
        arithmetic_overflow(rt);
    return (int64_t)real;
}

static int64_t multiply(struct runtime *rt, int64_t a, int64_t b) {
    int64_t product;
    if (__builtin_mul_overflow(a, b, &product))
        arithmetic_overflow(rt);
    return product;
}

static int64_t power(struct runtime *rt, int64_t base, int64_t exponent) {
    if (exponent == 0)
        return 1;
    runtime_spend(rt, 4);
    const int64_t half = power(rt, base, exponent / 2);
    return multiply(rt, multiply(rt, half, half), exponent % 2 ? base : 1);
}

static int64_t apply_integers(struct runtime *rt, enum arithmetic operation, int64_t a, int64_t b) {
    int64_t result;
    if (operation == ARITHMETIC_ADD || operation == ARITHMETIC_SUBTRACT) {
        if (operation == ARITHMETIC_ADD ? __builtin_add_overflow(a, b, &result)
                                        : __builtin_sub_overflow(a, b, &result))
            arithmetic_overflow(rt);
        return result;
    }
    if (operation == ARITHMETIC_MULTIPLY)
        return multiply(rt, a, b);
    if (operation == ARITHMETIC_POWER)
        return power(rt, a, b);
    if (b == 0)
        runtime_raise(rt, "division by zero");
    if (b == -1)
        return operation == ARITHMETIC_MODULO ? 0 : multiply(rt, a, b);
    const bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
    return operation == ARITHMETIC_MODULO ? a % b + (rounds_down ? b : 0) : a / b - rounds_down;
}

static double real_power(struct runtime *rt, double base, double exponent) {
    const double result = pow(base, exponent);
    if (!isfinite(result) && isfinite(base) && isfinite(exponent))
        runtime_raise(rt, "%g to the power of %g is not a finite real number", base, exponent);
    return result;
}

static double apply_reals(struct runtime *rt, enum arithmetic operation, double a, double b) {
    if (operation == ARITHMETIC_ADD || operation == ARITHMETIC_SUBTRACT)
        return operation == ARITHMETIC_ADD ? a + b : a - b;
    if (operation == ARITHMETIC_MULTIPLY)
        return a * b;
    runtime_spend(rt, 64);
    if (operation == ARITHMETIC_POWER)
        return real_power(rt, a, b);
    if (b == 0)
        runtime_raise(rt, "division by zero");
    if (operation == ARITHMETIC_DIVIDE)
        return a / b;
    const double rest = fmod(a, b);
    const bool rounds_down = rest != 0 && (rest < 0) != (b < 0);
    if (operation == ARITHMETIC_MODULO)
        return rounds_down ? rest + b : copysign(rest, b);
    return copysign(round((a - rest) / b) - rounds_down, a / b);
}

static struct value apply_numbers(struct runtime *rt, enum arithmetic operation, struct value a,
                                  struct value b) {
    if (value_is_integer(a) && value_is_integer(b) && operation != ARITHMETIC_DIVIDE &&
        (operation != ARITHMETIC_POWER || b.integer >= 0))
        return value_integer(apply_integers(rt, operation, a.integer, b.integer));
    return value_float(apply_reals(rt, operation, value_as_real(rt, a), value_as_real(rt, b)));
}

/* A string, list or tuple as a plain array. */
struct run {
    const void *items;
    size_t size, item_bytes;
};

static struct run run_of(struct value value) {
    return value.kind == VALUE_STRING
               ? (struct run){value.string.chars, value.string.size, sizeof(uint32_t)}
               : (struct run){value.list.items, value.list.size, sizeof(struct value)};
}

static void append_run(struct runtime *rt, struct vector *vector, struct run run) {
    vector_append(rt, vector, run.items, run.size, run.item_bytes);
}

static struct value with_items(struct value like, struct vector *room) {
    struct value result = {.kind = like.kind, .is_markup = like.is_markup, .room = room};
    if (like.kind == VALUE_STRING)
        result.string = (struct string){room->items, room->size};
    else
        result.list = list_of(room);
    return result;
}

/* Templates gather text with `ns.all = ns.all + more`, which would take quadratic memory if each
 * sum were a copy. So a sum that nothing has extended yet grows in place. */
static struct value join(struct runtime *rt, struct value a, struct value b) {
    const struct run left = run_of(a), right = run_of(b);
    struct vector *room = a.room;
    if (!room || room->size != left.size) {
        room = RUNTIME_NEW(rt, struct vector, 0);
        vector_extend(rt, room, left.size + right.size, left.item_bytes);
        room->size = 0;
        append_run(rt, room, left);
    }
    append_run(rt, room, right);
    return with_items(a, room);
}

static struct value repeat(struct runtime *rt, struct value sequence, int64_t count) {
    const struct run run = run_of(sequence);
    struct vector *room = RUNTIME_NEW(rt, struct vector, 0);
    if (count > 0 && run.size > 0) {
        vector_extend(rt, room, (size_t)multiply(rt, count, (int64_t)run.size), run.item_bytes);
        room->size = 0;
        for (int64_t i = 0; i < count; i++)
            append_run(rt, room, run);
    }
    return with_items(sequence, room);
}

static bool is_run(struct value value) {
    return value.kind == VALUE_STRING || value_is_array(value);
}

struct value arithmetic_apply(struct runtime *rt, enum arithmetic operation, struct value a,
                              struct value b) {
    if (operation == ARITHMETIC_CONCATENATE) {
        a = print_to_string(rt, a);
        a.is_markup = false;
        return join(rt, a, print_to_string(rt, b));
    }
    if (value_is_number(a) && value_is_number(b))
        return apply_numbers(rt, operation, a, b);
    if (operation == ARITHMETIC_ADD && a.kind == b.kind && is_run(a))
        return a.is_markup || b.is_markup ? join(rt, print_escaped(rt, a), print_escaped(rt, b))
                                          : join(rt, a, b);
    if (operation == ARITHMETIC_MULTIPLY && is_run(a) && value_is_integer(b))
        return repeat(rt, a, b.integer);
    if (operation == ARITHMETIC_MULTIPLY && is_run(b) && value_is_integer(a))
        return repeat(rt, b, a.integer);
    if (operation == ARITHMETIC_MODULO && a.kind == VALUE_STRING)
        return interpolate_percent(rt, a.string, b);
    value_require_defined(rt, a);
    value_require_defined(rt, b);
    runtime_raise(rt, "'%s' does not work on %s and %s", arithmetic_symbol(operation),
                  value_type_name(a), value_type_name(b));
}

struct value arithmetic_sign(struct runtime *rt, struct value number, int sign) {
    if (!value_is_number(number))
        value_reject(rt, number, "a number");
    return apply_numbers(rt, ARITHMETIC_MULTIPLY, number, value_integer(sign));
}
