/* Padding, indenting, shortening and formatting text. */
#include "engine/text/jinja/arithmetic.h"
#include "engine/text/jinja/builtins/split.h"
#include "engine/text/jinja/interpolate.h"

static size_t read_size(const struct call *call, size_t index, int64_t if_absent) {
    const int64_t size = value_integer_or(call->rt, call->arguments[index], if_absent);
    return size < 0 ? 0 : (size_t)size;
}

/* The variant names the sides that get the padding. */
static struct value pad(const struct call *call) {
    const struct string string = call->self.string;
    const size_t width = max_size(read_size(call, 0, 80), string.size);
    const size_t padding = width - string.size;
    uint32_t fill = ' ';
    if (call->arguments[1].kind != VALUE_ABSENT) {
        if (value_as_string(call->rt, call->arguments[1]).size != 1)
            runtime_raise(call->rt, "the fill must be one character");
        fill = call->arguments[1].string.chars[0];
    }
    const size_t before = call->variant == SIDE_BOTH   ? padding / 2 + (padding & width & 1)
                          : call->variant == SIDE_LEFT ? padding
                                                       : 0;
    struct writer out = {.rt = call->rt};
    write_repeated(&out, fill, before);
    write_string(&out, string);
    write_repeated(&out, fill, padding - before);
    return value_written(&out);
}

static struct value zfill(const struct call *call) {
    const struct string string = call->self.string;
    const size_t n_signs = is_one_of(string_at(string, 0), "+-");
    struct writer out = {.rt = call->rt};
    write_string(&out, string_slice(string, 0, n_signs));
    write_repeated(&out, '0', max_size(read_size(call, 0, 0), string.size) - string.size);
    write_string(&out, string_slice(string, n_signs, string.size));
    return value_written(&out);
}

static struct value expandtabs(const struct call *call) {
    const struct string string = call->self.string;
    const size_t tab = read_size(call, 0, 8);
    struct writer out = {.rt = call->rt};
    runtime_spend(call->rt, string.size);
    for (size_t i = 0, line_start = 0; i < string.size; i++) {
        if (string_at(string, i) != '\t')
            write_char(&out, string.chars[i]);
        else if (tab)
            write_repeated(&out, ' ', tab - (out.chars.size - line_start) % tab);
        if (is_one_of(string_at(string, i), "\r\n"))
            line_start = out.chars.size;
    }
    return value_written(&out);
}

static struct value indent(const struct call *call) {
    struct writer margin = {.rt = call->rt}, text = margin, out = margin;
    if (call->arguments[0].kind == VALUE_STRING)
        write_string(&margin, call->arguments[0].string);
    else
        write_repeated(&margin, ' ', read_size(call, 0, 4));
    write_string(&text, value_as_string(call->rt, call->self));
    write_char(&text, '\n'); /* so that a last, empty line counts */
    const struct list lines = split_lines(call->rt, writer_string(&text), false);
    for (size_t i = 0; i < lines.size; i++) {
        const struct string line = lines.items[i].string;
        write_text(&out, i ? "\n" : "");
        if (i ? line.size || value_is_true(call->arguments[2]) : value_is_true(call->arguments[1]))
            write_string(&out, writer_string(&margin));
        write_string(&out, line);
    }
    return value_written(&out);
}

static struct value truncate_text(const struct call *call) {
    struct runtime *rt = call->rt;
    const size_t length = read_size(call, 0, 255);
    const struct string ending = call->arguments[2].kind == VALUE_ABSENT
                                     ? string_from(rt, "...")
                                     : value_as_string(rt, call->arguments[2]);
    const size_t leeway = value_is_given(call->arguments[3]) ? read_size(call, 3, 0) : 5;
    if (length < ending.size)
        runtime_raise(rt, "'truncate' needs a length of at least %zu", ending.size);
    if (value_length(rt, call->self) <= length + leeway)
        return call->self;
    struct string kept = string_slice(value_as_string(rt, call->self), 0, length - ending.size);
    if (!value_is_true(call->arguments[1]))
        kept.size = min_size(kept.size, string_find_last(rt, kept, string_from(rt, " ")));
    return arithmetic_apply(rt, ARITHMETIC_ADD, value_string(kept), value_string(ending));
}

static struct value format_percent(const struct call *call) {
    const struct arguments *given = &call->rest;
    if (dict_size(&given->keywords) == 0)
        return interpolate_percent(call->rt, call->self.string,
                                   value_sequence(VALUE_TUPLE, given->positional));
    if (given->positional.size)
        runtime_raise(call->rt, "'format' takes values with names or without, but not both");
    struct dict *values = runtime_copy(call->rt, &given->keywords, sizeof *values);
    return interpolate_percent(call->rt, call->self.string, value_dict(values));
}

static struct value format_braces(const struct call *call) {
    return interpolate_braces(call->rt, call->self.string, &call->rest);
}

static struct value format_map(const struct call *call) {
    const struct arguments arguments = {.keywords = *value_as_dict(call->rt, call->arguments[0])};
    return interpolate_braces(call->rt, call->self.string, &arguments);
}

const struct builtin builtins_layout[] = {
    {"center", "width?", pad, SIDE_BOTH, TEXT_FILTER | KEEPS_MARKUP},
    {"center", "width fillchar?", pad, SIDE_BOTH, ON_STRING | KEEPS_MARKUP},
    {"ljust", "width fillchar?", pad, SIDE_RIGHT, ON_STRING | KEEPS_MARKUP},
    {"rjust", "width fillchar?", pad, SIDE_LEFT, ON_STRING | KEEPS_MARKUP},
    {"zfill", "width", zfill, 0, ON_STRING | KEEPS_MARKUP},
    {"expandtabs", "tabsize?", expandtabs, 0, ON_STRING | KEEPS_MARKUP},
    {"indent", "width? first? blank?", indent, 0, AS_FILTER | KEEPS_MARKUP},
    {"truncate", "length? killwords? end? leeway?", truncate_text, 0, AS_FILTER | KEEPS_MARKUP},
    {"format", "*", format_percent, 0, TEXT_FILTER},
    {"format", "*", format_braces, 0, ON_STRING},
    {"format_map", "mapping", format_map, 0, ON_STRING},
    {0},
};
