/* The filter `wordwrap`, which breaks lines where Python's textwrap does. */
#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/builtins/split.h"
#include "engine/text/jinja/unicode.h"

enum { WORK_PER_CHAR = 32 };

struct wrapping {
    size_t width;
    bool breaks_words, breaks_at_hyphens;
    struct string line_end;
};

static bool is_blank(uint32_t code) {
    return is_one_of(code, " \t\n\v\f\r");
}

static bool is_hyphen(uint32_t code) {
    return code == '-';
}

static bool has_letter_at(struct string text, size_t at) {
    return unicode_is_word(string_at(text, at)) && !unicode_is_decimal(string_at(text, at));
}

/* Two or more hyphens between words. */
static bool has_dash_at(struct string text, size_t at) {
    const uint32_t before = string_at(text, at - 1);
    return (unicode_is_word(before) || is_one_of(before, "!\"'&.,?")) &&
           string_has_text_at(text, at, "--") &&
           unicode_is_word(string_at(text, string_skip(text, at, is_hyphen)));
}

/* A hyphen with at least two letters on each side, which another hyphen may part. */
static bool has_joint_at(struct string text, size_t at) {
    return is_hyphen(string_at(text, at)) && has_letter_at(text, at - 1) &&
           has_letter_at(text, at - 2 - is_hyphen(string_at(text, at - 2))) &&
           has_letter_at(text, at + 1) &&
           has_letter_at(text, at + 2 + is_hyphen(string_at(text, at + 2)));
}

/* A piece is a run of blanks, a dash, or a word or the part of one up to a hyphen. */
static size_t find_piece_end(struct string text, size_t start, bool breaks_at_hyphens) {
    if (is_blank(string_at(text, start)))
        return string_skip(text, start, is_blank);
    if (breaks_at_hyphens && has_dash_at(text, start))
        return string_skip(text, start, is_hyphen);
    size_t end = start + 1;
    for (; end < text.size && !is_blank(string_at(text, end)); end++)
        if (breaks_at_hyphens && (has_joint_at(text, end) || has_dash_at(text, end)))
            return end + has_joint_at(text, end);
    return end;
}

/* How much of a piece that is wider than a line goes into the `room` that is left. */
static size_t cut_size(struct string piece, size_t room, bool breaks_at_hyphens) {
    const size_t n_leading = string_skip(string_slice(piece, 0, room), 0, is_hyphen);
    for (size_t size = room; breaks_at_hyphens && size > n_leading; size--)
        if (is_hyphen(string_at(piece, size - 1)))
            return size;
    return room;
}

static bool is_white(struct runtime *rt, struct string text, size_t start, size_t end) {
    return string_strip(rt, string_slice(text, start, end), NULL, SIDE_LEFT).size == 0;
}

static void wrap_paragraph(struct writer *out, struct string text, const struct wrapping *rule) {
    size_t at = 0, piece_end = 0;
    for (bool is_first = true; at < text.size;) {
        size_t start = at, last_piece = at;
        for (bool may_drop = !is_first; at < text.size; at = piece_end, may_drop = false) {
            if (at == piece_end)
                piece_end = find_piece_end(text, at, rule->breaks_at_hyphens);
            if (may_drop && is_white(out->rt, text, at, piece_end))
                start = piece_end;
            else if (piece_end - start > rule->width)
                break;
            last_piece = max_size(at, start);
        }
        if (piece_end - at > rule->width && (rule->breaks_words || at == start)) {
            const struct string piece = string_slice(text, at, piece_end);
            last_piece = at;
            at += rule->breaks_words
                      ? cut_size(piece, rule->width - (at - start), rule->breaks_at_hyphens)
                      : piece.size;
        }
        const size_t end = is_white(out->rt, text, last_piece, at) ? last_piece : at;
        if (end > start && !is_first)
            write_string(out, rule->line_end);
        write_string(out, string_slice(text, start, end));
        is_first &= end == start;
    }
}

static struct value wordwrap(const struct call *call) {
    struct runtime *rt = call->rt;
    const struct string text = value_as_string(rt, call->self);
    const int64_t width = value_integer_or(rt, call->arguments[0], 79);
    const struct wrapping rule = {
        .width = (size_t)width,
        .breaks_words = value_is_true(value_or(call->arguments[1], value_bool(true))),
        .breaks_at_hyphens = value_is_true(value_or(call->arguments[3], value_bool(true))),
        .line_end = value_is_given(call->arguments[2]) ? value_as_string(rt, call->arguments[2])
                                                       : string_from(rt, "\n"),
    };
    if (width <= 0 && text.size)
        runtime_raise(rt, "the width must be positive");
    runtime_spend(rt, WORK_PER_CHAR * (uint64_t)text.size);
    const struct list paragraphs = split_lines(rt, text, false);
    struct writer out = {.rt = rt};
    for (size_t i = 0; i < paragraphs.size; i++) {
        if (i)
            write_string(&out, rule.line_end);
        wrap_paragraph(&out, paragraphs.items[i].string, &rule);
    }
    return value_written(&out);
}

const struct builtin builtins_wrap[] = {
    {"wordwrap", "width? break_long_words? wrapstring? break_on_hyphens?", wordwrap, 0, AS_FILTER},
    {0},
};
