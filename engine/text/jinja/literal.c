#include "engine/text/jinja/literal.h"

#include <stdlib.h>
#include <string.h>

#include "engine/text/jinja/arithmetic.h"
#include "engine/text/jinja/unicode.h"

enum { WORK_PER_DIGIT = 16 };

/* Skips digits, which single underscores may part. */
static size_t skip_digits(struct string string, size_t at, unsigned base) {
    const size_t start = at;
    while (unicode_digit(string_at(string, at + (at > start && string_at(string, at) == '_'))) <
           base)
        at++;
    return at;
}

static size_t skip_exponent(struct string string, size_t at) {
    if (!is_one_of(string_at(string, at), "eE"))
        return at;
    const size_t start = at + 1 + is_one_of(string_at(string, at + 1), "+-");
    const size_t end = skip_digits(string, start, 10);
    return end > start ? end : at;
}

/* The base that a prefix such as "0x" announces, or 0. */
static unsigned prefix_base(struct string string, size_t at) {
    const uint32_t letter = string_at(string, at) == '0' ? string_at(string, at + 1) | 0x20 : 0;
    return letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 0;
}

static size_t skip_prefix(struct string string, size_t at) {
    return at + 2 + (string_at(string, at + 2) == '_');
}

bool literal_to_integer(struct runtime *rt, struct string string, int64_t base, int64_t *integer) {
    runtime_spend(rt, WORK_PER_DIGIT * (uint64_t)string.size);
    string = string_strip(rt, string, NULL, SIDE_BOTH);
    size_t at = is_one_of(string_at(string, 0), "+-");
    const unsigned announced = prefix_base(string, at);
    if (base == 0)
        base = announced ? announced : 10;
    if (base == announced)
        at = skip_prefix(string, at);
    if (base < 2 || base > 36 || at >= string.size ||
        skip_digits(string, at, (unsigned)base) != string.size)
        return false;
    const int64_t sign = string_at(string, 0) == '-' ? -1 : 1;
    for (*integer = 0; at < string.size; at++)
        if (string_at(string, at) != '_' &&
            (__builtin_mul_overflow(*integer, base, integer) ||
             __builtin_add_overflow(*integer, sign * unicode_digit(string_at(string, at)),
                                    integer)))
            arithmetic_overflow(rt);
    return true;
}

struct value literal_to_key(struct runtime *rt, struct string string) {
    int64_t index;
    const bool is_index = string_skip(string, 0, unicode_is_decimal) == string.size &&
                          literal_to_integer(rt, string, 10, &index);
    return is_index ? value_integer(index) : value_string(string);
}

bool literal_to_float(struct runtime *rt, struct string string, double *real) {
    runtime_spend(rt, WORK_PER_DIGIT * (uint64_t)string.size);
    string = string_strip(rt, string, NULL, SIDE_BOTH);
    char *ascii = runtime_allocate(rt, string.size + 1, 1);
    size_t size = 0;
    for (size_t i = 0; i < string.size; i++) {
        const uint32_t code = string_at(string, i);
        if (unicode_is_decimal(code))
            ascii[size++] = (char)('0' + unicode_digit(code));
        else if (is_one_of(code, "+-.eEinfatyINFATY"))
            ascii[size++] = (char)code;
        else if (code != '_' || !unicode_is_decimal(string_at(string, i - 1)) ||
                 !unicode_is_decimal(string_at(string, i + 1)))
            return false;
    }
    ascii[size] = '\0';
    char *end;
    *real = strtod(ascii, &end);
    return size > 0 && *end == '\0';
}

struct value literal_read_number(struct runtime *rt, struct string source, size_t *at) {
    const size_t start = *at;
    const unsigned base = prefix_base(source, start);
    const size_t whole_end = base ? skip_digits(source, skip_prefix(source, start), base)
                                  : skip_digits(source, start, 10);
    *at = whole_end;
    /* In `rows.0.1`, both numbers are indices. */
    if (!base && string_at(source, start - 1) != '.') {
        if (string_at(source, *at) == '.' && unicode_is_decimal(string_at(source, *at + 1)))
            *at = skip_digits(source, *at + 1, 10);
        *at = skip_exponent(source, *at);
    }
    const struct string spelling = string_slice(source, start, *at);
    struct value number = {.kind = *at > whole_end ? VALUE_FLOAT : VALUE_INTEGER};
    if (number.kind == VALUE_FLOAT ? !literal_to_float(rt, spelling, &number.real)
                                   : !literal_to_integer(rt, spelling, 0, &number.integer))
        runtime_raise(rt, "'%s' is not a number", string_show(rt, spelling));
    return number;
}

/* Reads at most `most` digits, and all of them if they are hexadecimal. */
static uint32_t read_code(struct runtime *rt, struct string source, size_t *at, unsigned base,
                          unsigned most) {
    uint32_t code = 0;
    for (; most > 0 && unicode_digit(string_at(source, *at)) < base; most--)
        code = code * base + unicode_digit(string_at(source, (*at)++));
    if (code > UNICODE_MAX || (base == 16 && most > 0))
        runtime_raise(rt, "a string has a malformed \\x, \\u or \\U escape");
    return code;
}

/* `*at` is just past the backslash. */
static void read_escape(struct writer *out, struct string source, size_t *at) {
    static const char letters[] = "\\'\"abfnrtv", codes[] = "\\'\"\a\b\f\n\r\t\v";
    const uint32_t letter = string_at(source, *at);
    *at += is_one_of(letter, letters) || is_one_of(letter, "xuU\n");
    if (is_one_of(letter, letters))
        write_char(out, (uint32_t)codes[strchr(letters, (int)letter) - letters]);
    else if (is_one_of(letter, "xuU"))
        write_char(out, read_code(out->rt, source, at, 16,
                                  letter == 'x'   ? 2
                                  : letter == 'u' ? 4
                                                  : 8));
    else if (is_one_of(letter, "01234567"))
        write_char(out, read_code(out->rt, source, at, 8, 3));
    else if (letter == 'N')
        runtime_raise(out->rt, "the escape \\N is not supported; write the character itself");
    else if (letter != '\n')
        write_char(out, '\\');
}

struct value literal_read_string(struct runtime *rt, struct string source, size_t *at) {
    struct writer out = {.rt = rt};
    const uint32_t quote = string_at(source, (*at)++);
    while (*at < source.size) {
        const uint32_t code = string_at(source, (*at)++);
        if (code == quote)
            return value_written(&out);
        if (code == '\\')
            read_escape(&out, source, at);
        else
            write_char(&out, code);
    }
    runtime_raise(rt, "the string has no closing quote");
}
