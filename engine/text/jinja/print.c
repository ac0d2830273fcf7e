#include "engine/text/jinja/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/text/jinja/dict.h"
#include "engine/text/jinja/unicode.h"

enum { WORK_PER_CONVERSION = 256 };

/* The fewest digits that read back as `real`, which is finite, and the first one's power of ten. */
static int shortest_digits(struct runtime *rt, double real, char digits[32]) {
    for (int n_decimals = isnormal(real) ? 14 : 0; n_decimals <= 16; n_decimals++) {
        runtime_spend(rt, WORK_PER_CONVERSION);
        snprintf(digits, 32, "%#.*e", n_decimals, real);
        if (strtod(digits, NULL) == real)
            break;
    }
    size_t end = strcspn(digits, "e");
    const int exponent = (int)strtol(digits + end + 1, NULL, 10);
    while (digits[end - 1] == '0')
        end--;
    digits[end] = '\0';
    memmove(digits + 1, digits + 2, end - 1);
    return exponent;
}

void print_float(struct writer *out, double real) {
    if (signbit(real) && !isnan(real))
        write_char(out, '-');
    if (!isfinite(real)) {
        write_text(out, isnan(real) ? "nan" : "inf");
        return;
    }
    char digits[32];
    const int exponent = shortest_digits(out->rt, fabs(real), digits);
    const int count = (int)strlen(digits);
    if (exponent < -4 || exponent >= 16)
        write_printf(out, 0, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1, exponent);
    else if (exponent < 0)
        write_printf(out, 0, "0.%.*s%s", -exponent - 1, "000", digits);
    else if (exponent + 1 < count)
        write_printf(out, 0, "%.*s.%s", exponent + 1, digits, digits + exponent + 1);
    else
        write_printf(out, 0, "%s%.*s.0", digits, exponent + 1 - count, "000000000000000");
}

static void print_code_escape(struct writer *out, uint32_t character) {
    const uint32_t code = character & ~USER_MARK;
    const int size = (code > 0xFF) + (code > 0xFFFF);
    write_printf(out, character & USER_MARK, "\\%c%0*x", "xuU"[size], 2 << size, code);
}

static bool has_char(struct string string, uint32_t code) {
    for (size_t i = 0; i < string.size; i++)
        if (string_at(string, i) == code)
            return true;
    return false;
}

static void print_quoted(struct writer *out, struct string string) {
    const uint32_t quote = has_char(string, '\'') && !has_char(string, '"') ? '"' : '\'';
    write_char(out, quote);
    for (size_t i = 0; i < string.size; i++) {
        const uint32_t code = string_at(string, i), mark = string.chars[i] & USER_MARK;
        if (code == quote || is_one_of(code, "\\\n\r\t")) {
            write_char(out, '\\' | mark);
            write_char(out, mark | (code == '\n'   ? 'n'
                                    : code == '\r' ? 'r'
                                    : code == '\t' ? 't'
                                                   : code));
        } else if (unicode_is_printable(code)) {
            write_char(out, string.chars[i]);
        } else {
            print_code_escape(out, string.chars[i]);
        }
    }
    write_char(out, quote);
}

static void print_items(struct writer *out, const char *open, struct list list, const char *close) {
    write_text(out, open);
    for (size_t i = 0; i < list.size; i++) {
        write_text(out, i ? ", " : "");
        print_repr(out, list.items[i]);
    }
    write_text(out, close);
}

static void print_entries(struct writer *out, const char *open, const struct dict *dict,
                          const char *close) {
    write_text(out, open);
    for (size_t i = 0; i < dict_size(dict); i++) {
        write_text(out, i ? ", " : "");
        print_repr(out, dict_entry(dict, i)->key);
        write_text(out, ": ");
        print_repr(out, dict_entry(dict, i)->value);
    }
    write_text(out, close);
}

static void print_range(struct writer *out, const struct range *range) {
    write_printf(out, 0, "range(%" PRId64 ", %" PRId64, range->start, range->stop);
    if (range->step != 1)
        write_printf(out, 0, ", %" PRId64, range->step);
    write_char(out, ')');
}

void print_repr(struct writer *out, struct value value) {
    static const char *const views[] = {"dict_keys([", "dict_values([", "dict_items(["};
    runtime_enter(out->rt);
    switch (value.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        write_text(out, value.kind == VALUE_NONE ? "None" : "Undefined");
        break;
    case VALUE_BOOL:
        write_text(out, value.integer ? "True" : "False");
        break;
    case VALUE_INTEGER:
        write_printf(out, 0, "%" PRId64, value.integer);
        break;
    case VALUE_FLOAT:
        print_float(out, value.real);
        break;
    case VALUE_STRING:
        write_text(out, value.is_markup ? "Markup(" : "");
        print_quoted(out, value.string);
        write_text(out, value.is_markup ? ")" : "");
        break;
    case VALUE_LIST:
        print_items(out, "[", value.list, "]");
        break;
    case VALUE_TUPLE:
        print_items(out, "(", value.list, value.list.size == 1 ? ",)" : ")");
        break;
    case VALUE_KEYS:
    case VALUE_VALUES:
    case VALUE_ITEMS:
        print_items(out, views[value.kind - VALUE_KEYS], value.list, "])");
        break;
    case VALUE_RANGE:
        print_range(out, value.range);
        break;
    case VALUE_DICT:
        print_entries(out, "{", value.dict, "}");
        break;
    case VALUE_NAMESPACE:
        print_entries(out, "<Namespace {", value.dict, "}>");
        break;
    default:
        write_printf(out, 0, "<%s>", value_type_name(value));
    }
    runtime_leave(out->rt);
}

void print_value(struct writer *out, struct value value) {
    if (value.kind == VALUE_STRING)
        write_string(out, value.string);
    else if (value.kind != VALUE_UNDEFINED)
        print_repr(out, value);
}

struct value print_to_string(struct runtime *rt, struct value value) {
    if (value.kind == VALUE_STRING)
        return value;
    struct writer out = {.rt = rt};
    print_value(&out, value);
    return value_written(&out);
}

struct value print_converted(struct runtime *rt, struct value value, uint32_t conversion) {
    if (conversion == 's')
        return print_to_string(rt, value);
    struct writer out = {.rt = rt}, ascii = {.rt = rt};
    print_repr(&out, value);
    if (conversion == 'r')
        return value_written(&out);
    const struct string repr = writer_string(&out);
    for (size_t i = 0; i < repr.size; i++)
        (string_at(repr, i) < 0x80 ? write_char : print_code_escape)(&ascii, repr.chars[i]);
    return value_written(&ascii);
}

struct value print_escaped(struct runtime *rt, struct value value) {
    static const char special[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (value.is_markup)
        return value;
    const struct string string = print_to_string(rt, value).string;
    struct writer out = {.rt = rt};
    for (size_t i = 0; i < string.size; i++) {
        const uint32_t code = string_at(string, i);
        if (is_one_of(code, special))
            write_printf(&out, string.chars[i] & USER_MARK, "%s",
                         entities[strchr(special, (int)code) - special]);
        else
            write_char(&out, string.chars[i]);
    }
    return (struct value){.kind = VALUE_STRING, .is_markup = true, .string = writer_string(&out)};
}
