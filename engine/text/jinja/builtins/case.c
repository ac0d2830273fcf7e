/* Changing the case of letters, and asking what a string is made of. */
#include "engine/text/jinja/builtins/case.h"

#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/unicode.h"

enum style { LOWER, UPPER, CAPITALIZE, TITLE, TITLE_AFTER_SPACES, SWAP, FOLD };
enum class { ALPHANUMERIC, ALPHABETIC, DECIMAL, SPACE, ASCII, PRINTABLE };
enum { WORK_PER_LETTER = 6, CAPITAL_SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };

static enum letter_case wanted_case(struct string string, size_t index, enum style style) {
    const uint32_t previous = string_at(string, index - 1);
    switch (style) {
    case CAPITALIZE:
        return index == 0 ? CASE_TITLE : CASE_LOWER;
    case TITLE:
        return unicode_is_cased(previous) ? CASE_LOWER : CASE_TITLE;
    case TITLE_AFTER_SPACES:
        return index == 0 || unicode_is_space(previous) || is_one_of(previous, "-({[<")
                   ? CASE_UPPER
                   : CASE_LOWER;
    case SWAP:
        return unicode_is_upper(string_at(string, index)) ? CASE_LOWER : CASE_UPPER;
    default:
        return style == UPPER ? CASE_UPPER : CASE_LOWER;
    }
}

static struct string recase(struct runtime *rt, struct string string, enum style style) {
    struct writer out = {.rt = rt};
    runtime_spend(rt, WORK_PER_LETTER * (uint64_t)string.size);
    for (size_t i = 0; i < string.size; i++) {
        const enum letter_case wanted = wanted_case(string, i, style);
        uint32_t mapped[UNICODE_MAX_MAPPED];
        const unsigned count = unicode_map_case(string_at(string, i), wanted, mapped);
        if (string_at(string, i) == CAPITAL_SIGMA && wanted == CASE_LOWER && style != FOLD &&
            unicode_is_cased(string_at(string, i - 1)) &&
            !unicode_is_cased(string_at(string, i + 1)))
            mapped[0] = FINAL_SIGMA;
        for (unsigned k = 0; k < count; k++)
            write_char(&out, mapped[k] | (string.chars[i] & USER_MARK));
    }
    return writer_string(&out);
}

struct value case_ignored(struct runtime *rt, struct value value) {
    return value.kind == VALUE_STRING ? value_string(recase(rt, value.string, LOWER)) : value;
}

static struct value change_case(const struct call *call) {
    struct string string = call->self.string;
    if (call->variant == FOLD)
        string = recase(call->rt, string, UPPER);
    return value_string(recase(call->rt, string, call->variant));
}

static struct value has_case(const struct call *call) {
    const struct string string = call->self.string;
    bool has_letter = false;
    runtime_spend(call->rt, WORK_PER_LETTER * (uint64_t)string.size);
    for (size_t i = 0; i < string.size; i++) {
        const uint32_t code = string_at(string, i);
        if (!unicode_is_cased(code))
            continue;
        if (unicode_is_upper(code) == (wanted_case(string, i, call->variant) == CASE_LOWER))
            return value_bool(false);
        has_letter = true;
    }
    return value_bool(has_letter);
}

static bool is_ascii(uint32_t code) {
    return code < 0x80;
}

static struct value is_all_of_class(const struct call *call) {
    static bool (*const tests[])(uint32_t) = {
        [ALPHANUMERIC] = unicode_is_alphanumeric,
        [ALPHABETIC] = unicode_is_letter,
        [DECIMAL] = unicode_is_decimal,
        [SPACE] = unicode_is_space,
        [ASCII] = is_ascii,
        [PRINTABLE] = unicode_is_printable,
    };
    const struct string string = call->self.string;
    runtime_spend(call->rt, WORK_PER_LETTER * (uint64_t)string.size);
    if (string.size == 0)
        return value_bool(call->variant == ASCII || call->variant == PRINTABLE);
    return value_bool(string_skip(string, 0, tests[call->variant]) == string.size);
}

const struct builtin builtins_case[] = {
    {"lower", "", change_case, LOWER, TEXT_FILTER | ON_STRING | KEEPS_MARKUP},
    {"upper", "", change_case, UPPER, TEXT_FILTER | ON_STRING | KEEPS_MARKUP},
    {"capitalize", "", change_case, CAPITALIZE, TEXT_FILTER | ON_STRING | KEEPS_MARKUP},
    {"title", "", change_case, TITLE_AFTER_SPACES, TEXT_FILTER},
    {"title", "", change_case, TITLE, ON_STRING | KEEPS_MARKUP},
    {"swapcase", "", change_case, SWAP, ON_STRING | KEEPS_MARKUP},
    {"casefold", "", change_case, FOLD, ON_STRING | KEEPS_MARKUP},
    {"lower", "", has_case, LOWER, AS_TEST | TAKES_TEXT},
    {"upper", "", has_case, UPPER, AS_TEST | TAKES_TEXT},
    {"islower", "", has_case, LOWER, ON_STRING},
    {"isupper", "", has_case, UPPER, ON_STRING},
    {"istitle", "", has_case, TITLE, ON_STRING},
    {"isalnum", "", is_all_of_class, ALPHANUMERIC, ON_STRING},
    {"isalpha", "", is_all_of_class, ALPHABETIC, ON_STRING},
    {"isdecimal", "", is_all_of_class, DECIMAL, ON_STRING},
    {"isdigit", "", is_all_of_class, DECIMAL, ON_STRING},
    {"isnumeric", "", is_all_of_class, DECIMAL, ON_STRING},
    {"isspace", "", is_all_of_class, SPACE, ON_STRING},
    {"isascii", "", is_all_of_class, ASCII, ON_STRING},
    {"isprintable", "", is_all_of_class, PRINTABLE, ON_STRING},
    {0},
};
