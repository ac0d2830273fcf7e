/* Changing the case of letters, and asking what a string is made of. */
#include "engine/text/jinja/builtins/case.h"

#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/unicode.h"

enum style { LOWER, UPPER, CAPITALIZE, TITLE, SWAP, FOLD };
enum class { ALPHANUMERIC, ALPHABETIC, DECIMAL, DIGIT, NUMERIC, SPACE, ASCII, PRINTABLE };
enum { WORK_PER_LETTER = 6, WORK_BEYOND_ASCII = 64, CAPITAL_SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };

static enum letter_case wanted_case(struct string string, size_t index, enum style style) {
    switch (style) {
    case CAPITALIZE:
        return index == 0 ? CASE_TITLE : CASE_LOWER;
    case TITLE:
        return unicode_case(string_at(string, index - 1)) == CASE_NONE ? CASE_TITLE : CASE_LOWER;
    case SWAP: {
        const enum letter_case own = unicode_case(string_at(string, index));
        return own == CASE_UPPER ? CASE_LOWER : own == CASE_LOWER ? CASE_UPPER : CASE_NONE;
    }
    default:
        return style == UPPER ? CASE_UPPER : style == FOLD ? CASE_FOLDED : CASE_LOWER;
    }
}

/* Whether a cased letter comes before this one and none after, marks and apostrophes apart. */
static bool ends_word(struct string string, size_t index) {
    size_t before = index - 1;
    while (unicode_is_case_ignorable(string_at(string, before)))
        before--;
    const size_t after = string_skip(string, index + 1, unicode_is_case_ignorable);
    return unicode_case(string_at(string, before)) != CASE_NONE &&
           unicode_case(string_at(string, after)) == CASE_NONE;
}

static void write_recased(struct writer *out, struct string string, enum style style) {
    runtime_spend(out->rt, WORK_PER_LETTER * (uint64_t)string.size);
    for (size_t i = 0; i < string.size; i++) {
        const uint32_t code = string_at(string, i);
        const enum letter_case wanted = wanted_case(string, i, style);
        uint32_t mapped[UNICODE_MAX_MAPPED];
        if (code >= 0x80)
            runtime_spend(out->rt, WORK_BEYOND_ASCII);
        const unsigned count = unicode_map_case(code, wanted, mapped);
        if (code == CAPITAL_SIGMA && wanted == CASE_LOWER && ends_word(string, i))
            mapped[0] = FINAL_SIGMA;
        for (unsigned k = 0; k < count; k++)
            write_char(out, mapped[k] | (string.chars[i] & USER_MARK));
    }
}

static struct value recase(struct runtime *rt, struct string string, enum style style) {
    struct writer out = {.rt = rt};
    write_recased(&out, string, style);
    return value_string(writer_string(&out));
}

struct value case_ignored(struct runtime *rt, struct value value) {
    return value.kind == VALUE_STRING ? recase(rt, value.string, LOWER) : value;
}

static struct value change_case(const struct call *call) {
    return recase(call->rt, call->self.string, call->variant);
}

static bool is_in_word(uint32_t code) {
    return !unicode_is_space(code) && !is_one_of(code, "-({[<");
}

/* The filter has other words than the method, and starts them in upper case, not title case. */
static struct value title_words(const struct call *call) {
    const struct string string = call->self.string;
    struct writer out = {.rt = call->rt};
    for (size_t start = 0, end; start < string.size; start = end) {
        end = is_in_word(string_at(string, start)) ? string_skip(string, start, is_in_word)
                                                   : start + 1;
        write_recased(&out, string_slice(string, start, start + 1), UPPER);
        write_recased(&out, string_slice(string, start + 1, end), LOWER);
    }
    return value_string(writer_string(&out));
}

static struct value has_case(const struct call *call) {
    const struct string string = call->self.string;
    bool has_letter = false;
    runtime_spend(call->rt, WORK_PER_LETTER * (uint64_t)string.size);
    for (size_t i = 0; i < string.size; i++) {
        const enum letter_case own = unicode_case(string_at(string, i));
        if (own == CASE_NONE)
            continue;
        const enum letter_case wanted = wanted_case(string, i, call->variant);
        if (own != wanted && !(own == CASE_UPPER && wanted == CASE_TITLE))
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
        [DIGIT] = unicode_is_digit,
        [NUMERIC] = unicode_is_numeric,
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
    {"title", "", title_words, 0, TEXT_FILTER},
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
    {"isdigit", "", is_all_of_class, DIGIT, ON_STRING},
    {"isnumeric", "", is_all_of_class, NUMERIC, ON_STRING},
    {"isspace", "", is_all_of_class, SPACE, ON_STRING},
    {"isascii", "", is_all_of_class, ASCII, ON_STRING},
    {"isprintable", "", is_all_of_class, PRINTABLE, ON_STRING},
    {0},
};
