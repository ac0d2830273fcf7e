/* Python's classes of characters and its case mappings, in terms of ICU's properties. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum letter_case { CASE_NONE, CASE_LOWER, CASE_UPPER, CASE_TITLE, CASE_FOLDED };
enum { UNICODE_MAX = 0x10FFFF, UNICODE_MAX_MAPPED = 3 };

bool unicode_is_space(uint32_t code);
bool unicode_is_line_break(uint32_t code);
bool unicode_is_printable(uint32_t code);
bool unicode_is_letter(uint32_t code);
bool unicode_is_decimal(uint32_t code);
bool unicode_is_digit(uint32_t code);   /* also ² and ① */
bool unicode_is_numeric(uint32_t code); /* also ½ and 五 */
bool unicode_is_alphanumeric(uint32_t code);
bool unicode_is_word(uint32_t code); /* alphanumeric, or an underscore */
bool unicode_is_case_ignorable(uint32_t code);
enum letter_case unicode_case(uint32_t code); /* never CASE_FOLDED */

/* The value of a decimal digit of any script, or of an ASCII letter from 10 up; else 36. */
unsigned unicode_digit(uint32_t code);

/* Returns how many characters `code` becomes by itself. CASE_NONE leaves it. */
unsigned unicode_map_case(uint32_t code, enum letter_case wanted,
                          uint32_t mapped[UNICODE_MAX_MAPPED]);
