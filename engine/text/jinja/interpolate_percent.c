#include <stdlib.h>

#include "engine/text/jinja/arithmetic.h"
#include "engine/text/jinja/field.h"
#include "engine/text/jinja/interpolate.h"
#include "engine/text/jinja/print.h"

struct scanner {
    struct runtime *rt;
    struct string format;
    size_t at;
    struct value values;
    struct cursor unused;
};

static bool accept(struct scanner *scanner, uint32_t code) {
    const bool is_there = string_at(scanner->format, scanner->at) == code;
    scanner->at += is_there;
    return is_there;
}

static struct value take_value(struct scanner *scanner) {
    if (scanner->unused.position == scanner->unused.list.size)
        runtime_raise(scanner->rt, "the format needs more values");
    return scanner->unused.list.items[scanner->unused.position++];
}

/* From after "%(". */
static void select_by_key(struct scanner *scanner) {
    struct runtime *rt = scanner->rt;
    const size_t end = string_skip_to(scanner->format, scanner->at, ")");
    if (end == scanner->format.size || scanner->values.kind != VALUE_DICT)
        runtime_raise(rt, "the format needs a whole %%(name), and a dict of values");
    const struct string key = string_slice(scanner->format, scanner->at, end);
    const struct value *value = dict_find(rt, scanner->values.dict, value_string(key));
    if (!value)
        runtime_raise(rt, "the format has no value for '%s'", string_show(rt, key));
    scanner->unused = (struct cursor){.list = {value, 1}};
    scanner->at = end + 1;
}

static int read_size(struct scanner *scanner) {
    if (accept(scanner, '*'))
        return field_check_size(scanner->rt, value_as_integer(scanner->rt, take_value(scanner)));
    return field_read_size(scanner->rt, scanner->format, &scanner->at);
}

static struct field read_field(struct scanner *scanner) {
    struct field field = {.fill = ' ', .align = '>', .precision = -1};
    bool is_left = false, has_zeros = false;
    for (uint32_t flag; is_one_of(flag = string_at(scanner->format, scanner->at), "-+ #0");) {
        is_left |= flag == '-';
        has_zeros |= flag == '0';
        field.is_alternate |= flag == '#';
        if (flag == '+' || (flag == ' ' && !field.sign))
            field.sign = flag;
        scanner->at++;
    }
    const int width = read_size(scanner);
    field.width = (size_t)abs(width);
    if (accept(scanner, '.')) {
        const int precision = read_size(scanner);
        field.precision = precision < 0 ? 0 : precision;
    }
    scanner->at += is_one_of(string_at(scanner->format, scanner->at), "hlL");
    field.type = string_at(scanner->format, scanner->at++);
    if (is_left || width < 0) {
        field.align = '<';
    } else if (has_zeros && !is_one_of(field.type, "srac")) {
        field.align = '=';
        field.fill = '0';
    }
    return field;
}

static void write_field(struct writer *out, struct field field, struct value value) {
    struct runtime *rt = out->rt;
    if (is_one_of(field.type, "sra")) {
        field_write_string(out, &field, print_converted(rt, value, field.type).string);
    } else if (field.type == 'c' && value.kind == VALUE_STRING && value.string.size == 1) {
        field_write_string(out, &field, value.string);
    } else if (is_one_of(field.type, "diu")) {
        field.type = 'd';
        if (value.kind == VALUE_FLOAT)
            value = value_integer(arithmetic_truncate(rt, value.real));
        field_write_number(out, &field, value);
    } else if (is_one_of(field.type, "coxXeEfFgG")) {
        field_write_number(out, &field, value);
    } else {
        runtime_raise(rt, "the format has a '%%' with no known type after it");
    }
}

struct value interpolate_percent(struct runtime *rt, struct string format, struct value values) {
    struct scanner scanner = {.rt = rt, .format = format, .values = values};
    scanner.unused.list = values.kind == VALUE_TUPLE ? values.list : (struct list){&values, 1};
    struct writer out = {.rt = rt};
    runtime_spend(rt, 4 * (uint64_t)format.size);
    while (scanner.at < format.size) {
        if (!accept(&scanner, '%') || string_at(format, scanner.at) == '%') {
            write_char(&out, format.chars[scanner.at++]);
            continue;
        }
        if (accept(&scanner, '('))
            select_by_key(&scanner);
        const struct field field = read_field(&scanner);
        write_field(&out, field, take_value(&scanner));
    }
    /* Whatever has items might be meant for keys, so it may go unused. */
    const bool may_be_unused = values.kind == VALUE_DICT || values.kind == VALUE_LIST ||
                               values.kind == VALUE_RANGE || values.kind == VALUE_UNDEFINED;
    if (scanner.unused.position < scanner.unused.list.size && !may_be_unused)
        runtime_raise(rt, "the format has fewer fields than there are values");
    return value_written(&out);
}
