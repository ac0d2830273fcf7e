#include "engine/text/jinja/field.h"

#include <math.h>

#include "engine/text/jinja/print.h"
#include "engine/text/jinja/unicode.h"

enum { MAX_SIZE = 1 << 20 };

int field_check_size(struct runtime *rt, int64_t size) {
    if (size < -MAX_SIZE || size > MAX_SIZE)
        runtime_raise(rt, "a width or a precision may be at most %d", MAX_SIZE);
    return (int)size;
}

int field_read_size(struct runtime *rt, struct string string, size_t *at) {
    int size = 0;
    while (unicode_is_decimal(string_at(string, *at)))
        size = field_check_size(rt, 10 * (int64_t)size + unicode_digit(string_at(string, (*at)++)));
    return size;
}

static void write_padded(struct writer *out, const struct field *field, struct string prefix,
                         struct string body) {
    const size_t size = prefix.size + body.size;
    const size_t padding = max_size(field->width, size) - size;
    const size_t before = field->align == '>' ? padding : field->align == '^' ? padding / 2 : 0;
    const size_t within = field->align == '=' ? padding : 0;
    write_repeated(out, field->fill, before);
    write_string(out, prefix);
    write_repeated(out, field->fill, within);
    write_string(out, body);
    write_repeated(out, field->fill, padding - before - within);
}

void field_write_string(struct writer *out, const struct field *field, struct string string) {
    if (field->precision >= 0)
        string.size = min_size(string.size, (size_t)field->precision);
    write_padded(out, field, (struct string){0}, string);
}

static void write_integer(struct writer *out, const struct field *field, uint64_t magnitude) {
    const uint32_t type = field->type;
    const unsigned base = type == 'b' ? 2 : type == 'o' ? 8 : is_one_of(type, "xX") ? 16 : 10;
    char digits[65] = {0};
    size_t start = sizeof digits - 1;
    do {
        digits[--start] = (type == 'X' ? "0123456789ABCDEF" : "0123456789abcdef")[magnitude % base];
        magnitude /= base;
    } while (magnitude);
    const int n_digits = (int)(sizeof digits - 1 - start);
    if (field->precision > n_digits)
        write_repeated(out, '0', (size_t)(field->precision - n_digits));
    write_text(out, digits + start);
}

/* Without a type, a float is as in repr(), or with a precision much as with `g`. */
static void write_untyped_real(struct writer *out, const struct field *field, double real) {
    const int precision = field->precision + (field->precision == 0);
    struct writer text = {.rt = out->rt};
    if (precision < 0)
        print_float(&text, real);
    else
        write_printf(&text, 0, "%#.*g", precision, real);
    if (string_at(writer_string(&text), text.chars.size - 1) == '.') {
        text.chars.size = 0; /* no digit is left for a decimal */
        write_printf(&text, 0, "%#.*e", precision - 1, real);
    }
    const struct string number = writer_string(&text);
    const size_t exponent = string_skip_to(number, 0, "e"), point = string_skip_to(number, 0, ".");
    size_t end = exponent;
    if (!field->is_alternate && point < exponent) {
        while (string_at(number, end - 1) == '0')
            end--;
        if (end == point + 1)
            end = exponent < number.size ? point : point + 2;
    }
    write_string(out, string_slice(number, 0, end));
    write_text(out, field->is_alternate && point > exponent ? "." : "");
    write_string(out, string_slice(number, exponent, number.size));
}

static void write_real(struct writer *out, const struct field *field, double real) {
    const int precision = field->precision < 0 ? 6 : field->precision;
    const bool has_point = field->is_alternate;
    const size_t start = out->chars.size;
    if (!field->type)
        write_untyped_real(out, field, real);
    else if (is_one_of(field->type, "eE"))
        write_printf(out, 0, has_point ? "%#.*e" : "%.*e", precision, real);
    else if (is_one_of(field->type, "gGn"))
        write_printf(out, 0, has_point ? "%#.*g" : "%.*g", precision, real);
    else
        write_printf(out, 0, has_point ? "%#.*f" : "%.*f", precision,
                     field->type == '%' ? 100 * real : real);
    write_text(out, field->type == '%' ? "%" : "");
    uint32_t *chars = out->chars.items;
    for (size_t i = start; is_one_of(field->type, "EFG") && i < out->chars.size; i++)
        chars[i] -= chars[i] >= 'a' ? 'a' - 'A' : 0;
}

/* Zeros that pad the number up to `width` are grouped too. */
static struct string group_digits(struct runtime *rt, const struct field *field, struct string body,
                                  size_t width) {
    const bool is_decimal = !is_one_of(field->type, "boxX");
    const size_t group = is_decimal ? 3 : 4;
    const size_t n_digits = is_decimal ? string_skip(body, 0, unicode_is_decimal) : body.size;
    size_t count = n_digits;
    while (count && count + (count - 1) / group + body.size - n_digits < width)
        count++;
    struct writer out = {.rt = rt};
    for (size_t left = count; left > 0; left--) {
        write_char(&out, left > n_digits ? '0' : body.chars[n_digits - left]);
        if (left > 1 && (left - 1) % group == 0)
            write_char(&out, field->separator);
    }
    write_string(&out, string_slice(body, n_digits, body.size));
    return writer_string(&out);
}

void field_write_number(struct writer *out, const struct field *field, struct value number) {
    struct runtime *rt = out->rt;
    struct writer prefix = {.rt = rt}, body = {.rt = rt};
    const double real = value_as_real(rt, number);
    if (signbit(real) && !isnan(real))
        write_char(&prefix, '-');
    else if (field->sign)
        write_char(&prefix, field->sign);
    if (field->type == 'c') {
        const int64_t code = value_as_integer(rt, number);
        if (code < 0 || code > UNICODE_MAX)
            runtime_raise(rt, "there is no character with that number");
        write_char(&body, (uint32_t)code | USER_MARK); /* a number's origin is not known */
    } else if (is_one_of(field->type, "bdoxX")) {
        const uint64_t bits = (uint64_t)value_as_integer(rt, number);
        if (field->is_alternate && field->type != 'd')
            write_printf(&prefix, 0, "0%c", (int)field->type);
        write_integer(&body, field, real < 0 ? -bits : bits);
    } else if (!field->type || is_one_of(field->type, "eEfFgGn%")) {
        write_real(&body, field, fabs(real));
    } else {
        runtime_raise(rt, "the format has an unknown type for %s", value_type_name(number));
    }
    struct string digits = writer_string(&body);
    if (field->separator) {
        const bool pads = field->align == '=' && (field->fill & ~USER_MARK) == '0';
        const size_t room = field->width - min_size(field->width, prefix.chars.size);
        digits = group_digits(rt, field, digits, pads ? room : 0);
    }
    write_padded(out, field, writer_string(&prefix), digits);
}
