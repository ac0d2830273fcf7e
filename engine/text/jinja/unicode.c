#include "engine/text/jinja/unicode.h"

#include <unicode/ucasemap.h>
#include <unicode/uchar.h>
#include <unicode/ustring.h>

enum { MAX_MAPPED_UNITS = UNICODE_MAX_MAPPED * U16_MAX_LENGTH };

static bool is_in_category(uint32_t code, uint32_t mask) {
    return (U_GET_GC_MASK((UChar32)code) & mask) != 0;
}

static int32_t property(uint32_t code, UProperty name) {
    return u_getIntPropertyValue((UChar32)code, name);
}

bool unicode_is_space(uint32_t code) {
    return u_isspace((UChar32)code);
}

bool unicode_is_line_break(uint32_t code) {
    return unicode_is_space(code) && (u_charDirection((UChar32)code) == U_BLOCK_SEPARATOR ||
                                      property(code, UCHAR_LINE_BREAK) == U_LB_MANDATORY_BREAK);
}

bool unicode_is_printable(uint32_t code) {
    return code == ' ' || !is_in_category(code, U_GC_C_MASK | U_GC_Z_MASK);
}

unsigned unicode_digit(uint32_t code) {
    const int32_t value = u_digit((UChar32)code, code < 0x80 ? 36 : 10);
    return value < 0 ? 36 : (unsigned)value;
}

bool unicode_is_decimal(uint32_t code) {
    return u_isdigit((UChar32)code);
}

bool unicode_is_digit(uint32_t code) {
    return unicode_is_decimal(code) || property(code, UCHAR_NUMERIC_TYPE) == U_NT_DIGIT;
}

bool unicode_is_numeric(uint32_t code) {
    return property(code, UCHAR_NUMERIC_TYPE) != U_NT_NONE;
}

bool unicode_is_letter(uint32_t code) {
    return u_isalpha((UChar32)code);
}

bool unicode_is_alphanumeric(uint32_t code) {
    return unicode_is_letter(code) || unicode_is_numeric(code);
}

bool unicode_is_word(uint32_t code) {
    return code == '_' || unicode_is_alphanumeric(code);
}

bool unicode_is_case_ignorable(uint32_t code) {
    return u_hasBinaryProperty((UChar32)code, UCHAR_CASE_IGNORABLE);
}

enum letter_case unicode_case(uint32_t code) {
    if (u_isULowercase((UChar32)code))
        return CASE_LOWER;
    if (u_isUUppercase((UChar32)code))
        return CASE_UPPER;
    return u_istitle((UChar32)code) ? CASE_TITLE : CASE_NONE;
}

static int32_t map_units(const UChar *from, int32_t size, enum letter_case wanted,
                         UChar to[MAX_MAPPED_UNITS], UErrorCode *status) {
    if (wanted == CASE_LOWER)
        return u_strToLower(to, MAX_MAPPED_UNITS, from, size, "", status);
    if (wanted == CASE_UPPER)
        return u_strToUpper(to, MAX_MAPPED_UNITS, from, size, "", status);
    if (wanted == CASE_FOLDED)
        return u_strFoldCase(to, MAX_MAPPED_UNITS, from, size, U_FOLD_CASE_DEFAULT, status);
    UCaseMap *map =
        ucasemap_open("", U_TITLECASE_WHOLE_STRING | U_TITLECASE_NO_BREAK_ADJUSTMENT, status);
    const int32_t n_units = ucasemap_toTitle(map, to, MAX_MAPPED_UNITS, from, size, status);
    ucasemap_close(map);
    return n_units;
}

unsigned unicode_map_case(uint32_t code, enum letter_case wanted,
                          uint32_t mapped[UNICODE_MAX_MAPPED]) {
    const UChar32 letter = (UChar32)code;
    mapped[0] = code;
    if (wanted == CASE_NONE || !u_hasBinaryProperty(letter, UCHAR_CASE_SENSITIVE))
        return 1;
    if (code < 0x80) {
        const bool is_raised = wanted == CASE_UPPER || wanted == CASE_TITLE;
        mapped[0] = (uint32_t)(is_raised ? u_toupper(letter) : u_tolower(letter));
        return 1;
    }
    UChar from[U16_MAX_LENGTH], to[MAX_MAPPED_UNITS];
    int32_t size = 0, count = 1;
    UErrorCode status = U_ZERO_ERROR;
    u_strFromUTF32(from, U16_MAX_LENGTH, &size, &letter, 1, &status);
    size = map_units(from, size, wanted, to, &status);
    u_strToUTF32((UChar32 *)mapped, UNICODE_MAX_MAPPED, &count, to, size, &status);
    return (unsigned)count;
}
