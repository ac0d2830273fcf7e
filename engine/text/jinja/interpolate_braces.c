#include "engine/text/jinja/access.h"
#include "engine/text/jinja/field.h"
#include "engine/text/jinja/interpolate.h"
#include "engine/text/jinja/literal.h"
#include "engine/text/jinja/print.h"

struct formatter {
    struct runtime *rt;
    const struct arguments *arguments;
    size_t next_index; /* for fields without a name */
};

static struct string expand(struct formatter *formatter, struct string format);

static struct value find_argument(struct formatter *formatter, struct string name) {
    struct runtime *rt = formatter->rt;
    const struct list positional = formatter->arguments->positional;
    const struct value key =
        name.size ? literal_to_key(rt, name) : value_size(formatter->next_index++);
    if (key.kind == VALUE_INTEGER && (size_t)key.integer < positional.size)
        return positional.items[key.integer];
    const struct value *found = dict_find(rt, &formatter->arguments->keywords, key);
    if (!found)
        runtime_raise(rt, "the format has no value for {%s}", string_show(rt, name));
    return *found;
}

/* Reads a name such as `0.tags[2]`. */
static struct value read_value(struct formatter *formatter, struct string text, size_t *at) {
    struct runtime *rt = formatter->rt;
    *at = string_skip_to(text, 0, ".[!:");
    struct value value = find_argument(formatter, string_slice(text, 0, *at));
    while (is_one_of(string_at(text, *at), ".[")) {
        const bool is_item = string_at(text, *at) == '[';
        const size_t end = string_skip_to(text, *at + 1, is_item ? "]" : ".[!:");
        const struct string key = string_slice(text, *at + 1, end);
        value = is_item ? access_item(rt, value, literal_to_key(rt, key))
                        : access_attribute(rt, value, key);
        *at = end + is_item;
    }
    return value;
}

/* Returns the character at `*at` and passes it, if it is one of `choices`; else 0. */
static uint32_t take(struct string text, size_t *at, const char *choices) {
    return is_one_of(string_at(text, *at), choices) ? string_at(text, (*at)++) : 0;
}

static struct field read_field(struct runtime *rt, struct string text, bool is_number) {
    struct field field = {.fill = ' ', .precision = -1};
    const bool has_fill = is_one_of(string_at(text, 1), "<>^=");
    size_t at = has_fill;
    field.align = take(text, &at, "<>^=");
    field.sign = take(text, &at, "+- ");
    field.is_alternate = take(text, &at, "#");
    const bool has_zeros = take(text, &at, "0");
    field.width = (size_t)field_read_size(rt, text, &at);
    field.separator = take(text, &at, ",_");
    if (take(text, &at, "."))
        field.precision = field_read_size(rt, text, &at);
    field.type = take(text, &at, is_number ? "bcdoxXneEfFgG%" : "s");
    if (at < text.size ||
        (!is_number && (field.sign || field.is_alternate || field.separator || field.align == '=')))
        runtime_raise(rt, "'%s' is no format for a %s", string_show(rt, text),
                      is_number ? "number" : "string");
    if (has_fill || has_zeros)
        field.fill = has_fill ? text.chars[0] : '0';
    if (!field.align)
        field.align = !is_number ? '<' : has_zeros ? '=' : '>';
    if (field.sign == '-')
        field.sign = 0;
    return field;
}

static void write_formatted(struct writer *out, struct value value, struct string format) {
    if (format.size == 0) {
        print_value(out, value);
        return;
    }
    struct field field = read_field(out->rt, format, value_is_number(value));
    if (value_is_integer(value) && (!field.type || field.type == 'n'))
        field.type = 'd';
    if ((field.precision >= 0 && is_one_of(field.type, "bcdoxX")) ||
        (field.separator == ',' && is_one_of(field.type, "bcoxX")))
        runtime_raise(out->rt, "'%s' is no format for an integer", string_show(out->rt, format));
    if (value_is_number(value))
        field_write_number(out, &field, value);
    else
        field_write_string(out, &field, value_as_string(out->rt, value));
}

/* `text` is what stands between the braces. */
static void write_replacement(struct formatter *formatter, struct writer *out, struct string text) {
    size_t at;
    struct value value = read_value(formatter, text, &at);
    if (take(text, &at, "!")) {
        const uint32_t conversion = take(text, &at, "sra");
        if (!conversion)
            runtime_raise(out->rt, "the format has a '!' without s, r or a after it");
        value = print_converted(out->rt, value, conversion);
    }
    if (at != text.size && !take(text, &at, ":"))
        runtime_raise(out->rt, "the field {%s} is malformed", string_show(out->rt, text));
    write_formatted(out, value, expand(formatter, string_slice(text, at, text.size)));
}

static size_t find_closing(struct runtime *rt, struct string format, size_t opening) {
    long depth = 0;
    for (size_t at = opening; at < format.size && depth >= 0; at++) {
        depth += (string_at(format, at) == '{') - (string_at(format, at) == '}');
        if (depth == 0)
            return at;
    }
    runtime_raise(rt, "the format has a brace without its partner");
}

static struct string expand(struct formatter *formatter, struct string format) {
    struct writer out = {.rt = formatter->rt};
    runtime_enter(out.rt);
    runtime_spend(out.rt, 8 * (uint64_t)format.size);
    for (size_t at = 0; at < format.size; at++) {
        const uint32_t code = string_at(format, at);
        if (!is_one_of(code, "{}")) {
            write_char(&out, format.chars[at]);
        } else if (string_at(format, at + 1) == code) {
            write_char(&out, format.chars[at++]);
        } else {
            const size_t closing = find_closing(out.rt, format, at);
            write_replacement(formatter, &out, string_slice(format, at + 1, closing));
            at = closing;
        }
    }
    runtime_leave(out.rt);
    return writer_string(&out);
}

struct value interpolate_braces(struct runtime *rt, struct string format,
                                const struct arguments *arguments) {
    return value_string(expand(&(struct formatter){.rt = rt, .arguments = arguments}, format));
}
