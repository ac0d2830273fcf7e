#include "engine/text/jinja/unicode.h"

#include <wctype.h>

#include "kernels/numbers.h"

struct span {
    uint32_t first, last;
};

static const struct span spaces[] = {
    {0x09, 0x0D},     {0x1C, 0x20},     {0x85, 0x85},     {0xA0, 0xA0},     {0x1680, 0x1680},
    {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000},
};

static const struct span line_breaks[] = {
    {0x0A, 0x0D}, {0x1C, 0x1E}, {0x85, 0x85}, {0x2028, 0x2029}};

/* Format and private-use characters, which C prints and Python escapes. */
static const struct span invisibles[] = {
    {0xAD, 0xAD},           {0x600, 0x605},     {0x61C, 0x61C},     {0x6DD, 0x6DD},
    {0x70F, 0x70F},         {0x890, 0x891},     {0x8E2, 0x8E2},     {0x180E, 0x180E},
    {0x200B, 0x200F},       {0x202A, 0x202E},   {0x2060, 0x206F},   {0xD800, 0xF8FF},
    {0xFEFF, 0xFEFF},       {0xFFF9, 0xFFFB},   {0x110BD, 0x110BD}, {0x110CD, 0x110CD},
    {0x13430, 0x1343F},     {0x1BCA0, 0x1BCA3}, {0x1D173, 0x1D17A}, {0xE0001, 0xE007F},
    {0xF0000, UNICODE_MAX},
};

/* The zero of each script's run of ten digits, in the basic plane. */
static const uint16_t zeros[] = {
    0x30,   0x660,  0x6F0,  0x7C0,  0x966,  0x9E6,  0xA66,  0xAE6,  0xB66,  0xBE6,
    0xC66,  0xCE6,  0xD66,  0xDE6,  0xE50,  0xED0,  0xF20,  0x1040, 0x1090, 0x17E0,
    0x1810, 0x1946, 0x19D0, 0x1A80, 0x1A90, 0x1B50, 0x1BB0, 0x1C40, 0x1C50, 0xA620,
    0xA8D0, 0xA900, 0xA9D0, 0xA9F0, 0xAA50, 0xABF0, 0xFF10,
};

/* Letters whose capital is several. */
static const struct {
    uint16_t code, upper[UNICODE_MAX_MAPPED];
} expansions[] = {
    {0xDF, {'S', 'S'}},        {0x1F0, {'J', 0x30C}},          {0x390, {0x399, 0x308, 0x301}},
    {0x587, {0x535, 0x552}},   {0x3B0, {0x3A5, 0x308, 0x301}}, {0xFB00, {'F', 'F'}},
    {0xFB01, {'F', 'I'}},      {0xFB02, {'F', 'L'}},           {0xFB03, {'F', 'F', 'I'}},
    {0xFB04, {'F', 'F', 'L'}}, {0xFB05, {'S', 'T'}},           {0xFB06, {'S', 'T'}},
};

static bool is_within(const struct span *sorted, size_t count, uint32_t code) {
    for (size_t i = 0; i < count && code >= sorted[i].first; i++)
        if (code <= sorted[i].last)
            return true;
    return false;
}

bool unicode_is_space(uint32_t code) {
    return is_within(spaces, COUNT_OF(spaces), code);
}

bool unicode_is_line_break(uint32_t code) {
    return is_within(line_breaks, COUNT_OF(line_breaks), code);
}

bool unicode_is_printable(uint32_t code) {
    return code == ' ' || (iswprint(code) && !unicode_is_space(code) &&
                           !is_within(invisibles, COUNT_OF(invisibles), code));
}

unsigned unicode_digit(uint32_t code) {
    if ((code | 0x20) >= 'a' && (code | 0x20) <= 'z')
        return (code | 0x20) - 'a' + 10;
    for (size_t i = 0; i < COUNT_OF(zeros) && code >= zeros[i]; i++)
        if (code - zeros[i] < 10)
            return code - zeros[i];
    return 36;
}

bool unicode_is_decimal(uint32_t code) {
    return unicode_digit(code) < 10;
}

bool unicode_is_letter(uint32_t code) {
    return iswalpha(code) && !unicode_is_decimal(code);
}

bool unicode_is_alphanumeric(uint32_t code) {
    return iswalnum(code);
}

bool unicode_is_word(uint32_t code) {
    return code == '_' || iswalnum(code);
}

bool unicode_is_upper(uint32_t code) {
    return iswupper(code);
}

bool unicode_is_cased(uint32_t code) {
    return iswlower(code) || iswupper(code);
}

unsigned unicode_map_case(uint32_t code, enum letter_case wanted,
                          uint32_t mapped[UNICODE_MAX_MAPPED]) {
    enum { DOTTED_CAPITAL_I = 0x130, COMBINING_DOT = 0x307 };
    mapped[0] = wanted == CASE_LOWER ? towlower(code) : towupper(code);
    if (wanted == CASE_LOWER) {
        mapped[1] = COMBINING_DOT;
        return code == DOTTED_CAPITAL_I ? 2 : 1;
    }
    for (size_t i = 0; code >= 0x80 && i < COUNT_OF(expansions); i++) {
        if (expansions[i].code != code)
            continue;
        unsigned count = 0;
        for (; count < UNICODE_MAX_MAPPED && expansions[i].upper[count]; count++) {
            const uint32_t upper = expansions[i].upper[count];
            mapped[count] = wanted == CASE_TITLE && count ? towlower(upper) : upper;
        }
        return count;
    }
    return 1;
}
