/* Python's classes of characters. Letters are those of the thread's locale. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum letter_case { CASE_LOWER, CASE_UPPER, CASE_TITLE };
enum { UNICODE_MAX = 0x10FFFF, UNICODE_MAX_MAPPED = 3 };

bool unicode_is_space(uint32_t code);
bool unicode_is_line_break(uint32_t code);
bool unicode_is_printable(uint32_t code);
bool unicode_is_letter(uint32_t code);
bool unicode_is_decimal(uint32_t code);
bool unicode_is_alphanumeric(uint32_t code);
bool unicode_is_word(uint32_t code); /* alphanumeric, or an underscore */
bool unicode_is_upper(uint32_t code);
bool unicode_is_cased(uint32_t code);

/* The value of a decimal digit of any script, or of an ASCII letter from 10 up; else 36. */
unsigned unicode_digit(uint32_t code);

/* Returns how many characters `code` becomes. */
unsigned unicode_map_case(uint32_t code, enum letter_case wanted,
                          uint32_t mapped[UNICODE_MAX_MAPPED]);
