/* Finding, replacing and removing parts of a string. */
#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/print.h"

enum { FROM_END = 1, MUST_FIND = 2 };
enum { AS_GIVEN, AS_TEXT };

static int64_t read_bound(const struct call *call, size_t index, int64_t if_none) {
    const int64_t size = (int64_t)call->self.string.size;
    if (!value_is_given(call->arguments[index]))
        return if_none;
    const int64_t bound = value_as_integer(call->rt, call->arguments[index]);
    return bound >= 0 ? bound : bound < -size ? 0 : bound + size;
}

/* What the second and third arguments leave of the string; false if the start is past the end. */
static bool read_window(const struct call *call, struct string *window, size_t *start) {
    const struct string string = call->self.string;
    const size_t end = min_size((size_t)read_bound(call, 2, INT64_MAX), string.size);
    *start = (size_t)read_bound(call, 1, 0);
    *window = string_slice(string, *start, end);
    return *start <= end;
}

static struct value find(const struct call *call) {
    const struct string part = value_as_string(call->rt, call->arguments[0]);
    struct string window;
    size_t start, found = NOT_FOUND;
    if (read_window(call, &window, &start))
        found = call->variant & FROM_END ? string_find_last(call->rt, window, part)
                                         : string_find(call->rt, window, part, 0);
    if (found == NOT_FOUND && (call->variant & MUST_FIND))
        runtime_raise(call->rt, "the string does not contain '%s'", string_show(call->rt, part));
    return found == NOT_FOUND ? value_integer(-1) : value_size(start + found);
}

static struct value count(const struct call *call) {
    const struct string part = value_as_string(call->rt, call->arguments[0]);
    struct string window;
    size_t start, n_found = 0;
    if (read_window(call, &window, &start))
        for (size_t at = 0; (at = string_find(call->rt, window, part, at)) != NOT_FOUND; n_found++)
            at += max_size(part.size, 1);
    return value_size(n_found);
}

static bool has_at_side(const struct call *call, struct string string, struct string part) {
    return string_has_at(call->rt, string, call->variant == SIDE_LEFT ? 0 : string.size - part.size,
                         part);
}

static struct value has_affix(const struct call *call) {
    const struct list choices = call->arguments[0].kind == VALUE_TUPLE
                                    ? value_iterate(call->rt, call->arguments[0])
                                    : (struct list){call->arguments, 1};
    struct string window;
    size_t start;
    const bool is_inside = read_window(call, &window, &start);
    for (size_t i = 0; i < choices.size; i++)
        if (has_at_side(call, window, value_as_string(call->rt, choices.items[i])) && is_inside)
            return value_bool(true);
    return value_bool(false);
}

static struct value remove_affix(const struct call *call) {
    const struct string string = call->self.string;
    const struct string part = value_as_string(call->rt, call->arguments[0]);
    if (!has_at_side(call, string, part))
        return call->self;
    const size_t start = call->variant == SIDE_LEFT ? part.size : 0;
    return value_string(string_slice(string, start, start + string.size - part.size));
}

static struct value strip(const struct call *call) {
    const bool has_set = value_is_given(call->arguments[0]);
    const struct string set =
        has_set ? value_as_string(call->rt, call->arguments[0]) : (struct string){0};
    return value_string(
        string_strip(call->rt, call->self.string, has_set ? &set : NULL, call->variant));
}

static struct string read_text(const struct call *call, size_t index) {
    const struct value value = call->arguments[index];
    return value_as_string(call->rt,
                           call->variant == AS_TEXT ? print_to_string(call->rt, value) : value);
}

static struct value replace(const struct call *call) {
    const struct string string = call->self.string;
    const struct string old = read_text(call, 0), new = read_text(call, 1);
    uint64_t n_left = value_is_given(call->arguments[2])
                          ? (uint64_t)value_as_integer(call->rt, call->arguments[2])
                          : UINT64_MAX;
    struct writer out = {.rt = call->rt};
    size_t copied = 0;
    for (size_t at = 0; n_left && (at = string_find(call->rt, string, old, at)) != NOT_FOUND;
         n_left--) {
        write_string(&out, string_slice(string, copied, at));
        write_string(&out, new);
        copied = at + old.size;
        at += max_size(old.size, 1);
    }
    if (copied == 0 && out.chars.size == 0)
        return value_string(string);
    write_string(&out, string_slice(string, copied, string.size));
    return value_written(&out);
}

const struct builtin builtins_search[] = {
    {"find", "sub start? end?", find, 0, ON_STRING},
    {"rfind", "sub start? end?", find, FROM_END, ON_STRING},
    {"index", "sub start? end?", find, MUST_FIND, ON_STRING},
    {"rindex", "sub start? end?", find, FROM_END | MUST_FIND, ON_STRING},
    {"count", "sub start? end?", count, 0, ON_STRING},
    {"startswith", "prefix start? end?", has_affix, SIDE_LEFT, ON_STRING},
    {"endswith", "suffix start? end?", has_affix, SIDE_RIGHT, ON_STRING},
    {"removeprefix", "prefix", remove_affix, SIDE_LEFT, ON_STRING | KEEPS_MARKUP},
    {"removesuffix", "suffix", remove_affix, SIDE_RIGHT, ON_STRING | KEEPS_MARKUP},
    {"trim", "chars?", strip, SIDE_BOTH, TEXT_FILTER | KEEPS_MARKUP},
    {"strip", "chars?", strip, SIDE_BOTH, ON_STRING | KEEPS_MARKUP},
    {"lstrip", "chars?", strip, SIDE_LEFT, ON_STRING | KEEPS_MARKUP},
    {"rstrip", "chars?", strip, SIDE_RIGHT, ON_STRING | KEEPS_MARKUP},
    {"replace", "old new count?", replace, AS_TEXT, TEXT_FILTER},
    {"replace", "old new count?", replace, AS_GIVEN, ON_STRING},
    {0},
};
