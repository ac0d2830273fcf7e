/* Strings to lists of them, and back. */
#include "engine/text/jinja/builtins/split.h"

#include "engine/text/jinja/access.h"
#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/unicode.h"

/* Finds the separator nearest to one side: a string, or else one space. NOT_FOUND if none is. */
static size_t find_separator(struct runtime *rt, struct string string, struct value separator,
                             enum side side) {
    if (value_is_given(separator)) {
        if (value_as_string(rt, separator).size == 0)
            runtime_raise(rt, "the separator is empty");
        return side == SIDE_LEFT ? string_find(rt, string, separator.string, 0)
                                 : string_find_last(rt, string, separator.string);
    }
    for (size_t i = 0; i < string.size; i++) {
        const size_t at = side == SIDE_LEFT ? i : string.size - 1 - i;
        runtime_spend(rt, 2);
        if (unicode_is_space(string_at(string, at)))
            return at;
    }
    return NOT_FOUND;
}

static struct value split(const struct call *call) {
    struct runtime *rt = call->rt;
    const struct value separator = call->arguments[0];
    const bool at_spaces = !value_is_given(separator), from_left = call->variant == SIDE_LEFT;
    struct string rest = call->self.string;
    struct vector parts = {0};
    for (uint64_t n_left = (uint64_t)value_integer_or(rt, call->arguments[1], -1);; n_left--) {
        if (at_spaces)
            rest = string_strip(rt, rest, NULL, call->variant);
        const size_t at = find_separator(rt, rest, separator, call->variant);
        if (at == NOT_FOUND || n_left == 0)
            break;
        const struct string before = string_slice(rest, 0, at);
        const struct string after =
            string_slice(rest, at + (at_spaces ? 1 : separator.string.size), rest.size);
        list_push(rt, &parts, value_string(from_left ? before : after));
        rest = from_left ? after : before;
    }
    if (rest.size || !at_spaces)
        list_push(rt, &parts, value_string(rest));
    return value_sequence(VALUE_LIST,
                          from_left ? list_of(&parts) : list_reversed(rt, list_of(&parts)));
}

static struct value partition(const struct call *call) {
    const struct string string = call->self.string;
    const size_t size = value_as_string(call->rt, call->arguments[0]).size;
    size_t start = find_separator(call->rt, string, call->arguments[0], call->variant);
    size_t end = start + size;
    if (start == NOT_FOUND)
        start = end = call->variant == SIDE_LEFT ? string.size : 0;
    const struct value parts[] = {value_string(string_slice(string, 0, start)),
                                  value_string(string_slice(string, start, end)),
                                  value_string(string_slice(string, end, string.size))};
    return value_sequence(
        VALUE_TUPLE, (struct list){runtime_copy(call->rt, parts, sizeof parts), COUNT_OF(parts)});
}

struct list split_lines(struct runtime *rt, struct string string, bool keeps_ends) {
    struct vector lines = {0};
    runtime_spend(rt, 2 * (uint64_t)string.size);
    for (size_t start = 0, next; start < string.size; start = next) {
        size_t end = start;
        while (end < string.size && !unicode_is_line_break(string_at(string, end)))
            end++;
        next = min_size(end + 1 + string_has_text_at(string, end, "\r\n"), string.size);
        list_push(rt, &lines, value_string(string_slice(string, start, keeps_ends ? next : end)));
    }
    return list_of(&lines);
}

static struct value splitlines(const struct call *call) {
    return value_sequence(
        VALUE_LIST, split_lines(call->rt, call->self.string, value_is_true(call->arguments[0])));
}

static struct value wordcount(const struct call *call) {
    const struct string string = call->self.string;
    size_t count = 0;
    runtime_spend(call->rt, 4 * (uint64_t)string.size);
    for (size_t start = 0, end; start < string.size; start = end + 1) {
        end = string_skip(string, start, unicode_is_word);
        count += end > start;
    }
    return value_size(count);
}

static struct value join_strings(const struct call *call) {
    const struct list items = value_iterate(call->rt, call->arguments[0]);
    struct writer out = {.rt = call->rt};
    for (size_t i = 0; i < items.size; i++) {
        if (i)
            write_string(&out, call->self.string);
        write_string(&out, value_as_string(call->rt, items.items[i]));
    }
    return value_written(&out);
}

static struct value join_values(const struct call *call) {
    const struct list items = value_iterate(call->rt, call->self);
    struct writer out = {.rt = call->rt};
    for (size_t i = 0; i < items.size; i++) {
        if (i && call->arguments[0].kind != VALUE_ABSENT)
            print_value(&out, call->arguments[0]);
        print_value(&out, access_path(call->rt, items.items[i], call->arguments[1], value_none()));
    }
    return value_written(&out);
}

const struct builtin builtins_split[] = {
    {"split", "sep? maxsplit?", split, SIDE_LEFT, ON_STRING},
    {"rsplit", "sep? maxsplit?", split, SIDE_RIGHT, ON_STRING},
    {"partition", "sep", partition, SIDE_LEFT, ON_STRING},
    {"rpartition", "sep", partition, SIDE_RIGHT, ON_STRING},
    {"splitlines", "keepends?", splitlines, 0, ON_STRING},
    {"wordcount", "", wordcount, 0, TEXT_FILTER},
    {"join", "iterable", join_strings, 0, ON_STRING},
    {"join", "d? attribute?", join_values, 0, AS_FILTER},
    {0},
};
