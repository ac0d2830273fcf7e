/* Filters that give numbers, or take them. */
#include <math.h>

#include "engine/text/jinja/access.h"
#include "engine/text/jinja/arithmetic.h"
#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/literal.h"

/* A double has no digits beyond these. */
enum { MAX_DECIMALS = 330, MAX_INTEGER_DIGITS = 18 };

static struct value absolute(const struct call *call) {
    return arithmetic_sign(call->rt, call->self,
                           signbit(value_as_real(call->rt, call->self)) ? -1 : 1);
}

static bool read_real(const struct call *call, double *real) {
    value_require_defined(call->rt, call->self);
    if (!value_is_number(call->self))
        return call->self.kind == VALUE_STRING &&
               literal_to_float(call->rt, call->self.string, real);
    *real = value_as_real(call->rt, call->self);
    return true;
}

static struct value to_float(const struct call *call) {
    double real;
    return read_real(call, &real) ? value_float(real)
                                  : value_or(call->arguments[0], value_float(0));
}

static struct value to_integer(const struct call *call) {
    struct runtime *rt = call->rt;
    int64_t integer;
    double real;
    if (value_is_integer(call->self))
        return value_integer(call->self.integer);
    if (call->self.kind == VALUE_STRING &&
        literal_to_integer(rt, call->self.string, value_integer_or(rt, call->arguments[1], 10),
                           &integer))
        return value_integer(integer);
    if (read_real(call, &real) && isfinite(real))
        return value_integer(arithmetic_truncate(rt, real));
    return value_or(call->arguments[0], value_integer(0));
}

static struct value power_of_ten(struct runtime *rt, int64_t exponent) {
    return arithmetic_apply(rt, ARITHMETIC_POWER, value_integer(10), value_integer(exponent));
}

static struct value round_integer(struct runtime *rt, int64_t integer, int64_t n_decimals) {
    if (n_decimals >= 0 || n_decimals < -MAX_INTEGER_DIGITS)
        return value_integer(n_decimals >= 0 ? integer : 0);
    const struct value unit = power_of_ten(rt, -n_decimals);
    const int64_t rest = integer % unit.integer, excess = 2 * (rest < 0 ? -rest : rest);
    int64_t n_units = integer / unit.integer;
    if (excess > unit.integer || (excess == unit.integer && n_units % 2))
        n_units += rest < 0 ? -1 : 1;
    return arithmetic_apply(rt, ARITHMETIC_MULTIPLY, value_integer(n_units), unit);
}

/* printf rounds the exact decimal value, with ties to even, as Python does. */
static double round_real(struct runtime *rt, double real, int64_t n_decimals) {
    if (n_decimals > MAX_DECIMALS || !isfinite(real))
        return real;
    if (n_decimals < 0) {
        const double unit = pow(10, -(double)n_decimals);
        return copysign(isfinite(unit) ? nearbyint(real / unit) * unit : 0, real);
    }
    struct writer text = {.rt = rt};
    write_printf(&text, 0, "%.*f", (int)n_decimals, real);
    literal_to_float(rt, writer_string(&text), &real);
    return real;
}

static struct value round_number(const struct call *call) {
    struct runtime *rt = call->rt;
    const double real = value_as_real(rt, call->self);
    const int64_t n_decimals = value_integer_or(rt, call->arguments[0], 0);
    const struct value method = call->arguments[1];
    if (method.kind == VALUE_ABSENT || string_is(value_as_string(rt, method), "common"))
        return call->self.kind == VALUE_FLOAT ? value_float(round_real(rt, real, n_decimals))
                                              : round_integer(rt, call->self.integer, n_decimals);
    const bool is_up = string_is(method.string, "ceil");
    if (!is_up && !string_is(method.string, "floor"))
        runtime_raise(rt, "the method of 'round' must be common, ceil or floor");
    const double scale = value_as_real(rt, power_of_ten(rt, n_decimals));
    return value_float((is_up ? ceil(real * scale) : floor(real * scale)) / scale + 0.0);
}

static struct value sum(const struct call *call) {
    struct runtime *rt = call->rt;
    const struct list items = value_iterate(rt, call->self);
    struct value total = value_or(call->arguments[1], value_integer(0));
    for (size_t i = 0; i < items.size; i++)
        total = arithmetic_apply(rt, ARITHMETIC_ADD, total,
                                 access_path(rt, items.items[i], call->arguments[0], value_none()));
    return total;
}

static struct value filesizeformat(const struct call *call) {
    static const char prefixes[] = "KMGTPEZY";
    const bool is_binary = value_is_true(call->arguments[0]);
    const double base = is_binary ? 1024 : 1000;
    double bytes;
    if (!read_real(call, &bytes))
        value_reject(call->rt, call->self, "a number");
    struct writer out = {.rt = call->rt};
    size_t i = 0;
    while (prefixes[i + 1] && bytes >= pow(base, (double)i + 2))
        i++;
    if (bytes < base)
        write_printf(&out, 0, "%.0f Byte%s", trunc(bytes) + 0.0, bytes == 1 ? "" : "s");
    else
        write_printf(&out, 0, "%.1f %c%sB", base * bytes / pow(base, (double)i + 2),
                     i || is_binary ? prefixes[i] : 'k', is_binary ? "i" : "");
    return value_written(&out);
}

const struct builtin builtins_number[] = {
    {"abs", "", absolute, 0, AS_FILTER},
    {"float", "default?", to_float, 0, AS_FILTER},
    {"int", "default? base?", to_integer, 0, AS_FILTER},
    {"round", "precision? method?", round_number, 0, AS_FILTER},
    {"sum", "attribute? start?", sum, 0, AS_FILTER},
    {"filesizeformat", "binary?", filesizeformat, 0, AS_FILTER},
    {0},
};
