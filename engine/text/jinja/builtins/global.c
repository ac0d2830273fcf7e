/* Functions that every template can call, with those that transformers adds. */
#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/print.h"

static struct value range(const struct call *call) {
    struct runtime *rt = call->rt;
    const int64_t first = value_as_integer(rt, call->arguments[0]);
    if (call->arguments[1].kind == VALUE_ABSENT)
        return value_range(rt, 0, first, 1);
    const int64_t stop = value_as_integer(rt, call->arguments[1]);
    return value_range(rt, first, stop, value_integer_or(rt, call->arguments[2], 1));
}

static struct value cycler(const struct call *call) {
    if (call->rest.positional.size == 0)
        runtime_raise(call->rt, "a cycler needs something to cycle through");
    struct value value = value_iterator(call->rt, call->rest.positional);
    value.kind = VALUE_CYCLER;
    return value;
}

static struct value cycler_next(const struct call *call) {
    struct cursor *cursor = call->self.cursor;
    const struct value item = cursor->list.items[cursor->position];
    cursor->position = (cursor->position + 1) % cursor->list.size;
    return item;
}

static struct value cycler_reset(const struct call *call) {
    call->self.cursor->position = 0;
    return value_none();
}

/* Its owner is a cursor on nothing and the separator, which stays on the second. */
static struct value joiner_next(const struct call *call) {
    struct cursor *cursor = call->self.cursor;
    const struct value item = cursor->list.items[cursor->position];
    cursor->position = 1;
    return item;
}

static struct value joiner(const struct call *call) {
    static const struct builtin next = {"joiner", "", joiner_next, 0, 0};
    struct runtime *rt = call->rt;
    const struct value separator =
        value_or(call->arguments[0], value_string(string_from(rt, ", ")));
    const struct value turns = value_pair(rt, value_string((struct string){0}), separator);
    return builtin_bind(rt, &next, value_iterator(rt, turns.list));
}

static struct value raise_exception(const struct call *call) {
    runtime_raise(call->rt, "%s",
                  string_show(call->rt, print_to_string(call->rt, call->arguments[0]).string));
}

/* Writes the directive that starts at `at`, and returns where it ends. */
static size_t write_directive(struct writer *out, struct string format, size_t at,
                              const struct tm *time) {
    const size_t last = at + 1 + is_one_of(string_at(format, at + 1), "-_0^");
    const uint32_t letter = string_at(format, last);
    char directive[4] = {0}, text[64] = {0};
    if (is_one_of(letter, "aAbBcCdDeFgGhHIjklmMnpPrRsStTuUVwWxXyY%")) {
        for (size_t i = at; i <= last; i++)
            directive[i - at] = (char)string_at(format, i);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral" /* checked just above */
        strftime(text, sizeof text, directive, time);
#pragma GCC diagnostic pop
    } else if (!is_one_of(letter, "fzZ")) { /* Python's `now` has no zone */
        write_char(out, format.chars[at]);
        return at + 1;
    }
    write_printf(out, format.chars[at] & USER_MARK, "%s", letter == 'f' ? "000000" : text);
    return last + 1;
}

static struct value strftime_now(const struct call *call) {
    const struct string format = value_as_string(call->rt, call->arguments[0]);
    struct tm time = {0};
    localtime_r(&call->rt->now, &time);
    struct writer out = {.rt = call->rt};
    for (size_t at = 0; at < format.size;) {
        if (string_at(format, at) == '%')
            at = write_directive(&out, format, at, &time);
        else
            write_char(&out, format.chars[at++]);
    }
    return value_written(&out);
}

const struct builtin builtins_global[] = {
    {"range", "start stop? step?", range, 0, AS_GLOBAL},
    {"cycler", "*", cycler, 0, AS_GLOBAL},
    {"next", "", cycler_next, 0, ON_CYCLER},
    {"reset", "", cycler_reset, 0, ON_CYCLER},
    {"joiner", "sep?", joiner, 0, AS_GLOBAL},
    {"raise_exception", "message", raise_exception, 0, AS_GLOBAL},
    {"strftime_now", "format", strftime_now, 0, AS_GLOBAL},
    {0},
};
