/* Strings: immutable runs of code points, which slices share.
 *
 * A character that came from the user carries USER_MARK, so its origin goes wherever it is copied.
 * Comparisons ignore the mark. A byte that is not UTF-8 is held as U+DC80 to U+DCFF and written
 * back as it was. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/text/jinja/runtime.h"

enum { USER_MARK = 1 << 24 };
#define NOT_FOUND SIZE_MAX

struct string {
    const uint32_t *chars;
    size_t size;
};

/* The code point at `index`, or 0 past the end. */
static inline uint32_t string_at(struct string string, size_t index) {
    return index < string.size ? string.chars[index] & (USER_MARK - 1) : 0;
}

static inline struct string string_slice(struct string string, size_t start, size_t end) {
    return start < end ? (struct string){string.chars + start, end - start} : (struct string){0};
}

struct string string_decode(struct runtime *rt, const char *bytes, size_t size, uint32_t mark);
struct string string_from(struct runtime *rt, const char *text);
void string_encode(struct string string, struct buffer *bytes, struct buffer *marks);

/* As UTF-8 with a NUL, cut to a length that suits a message. */
const char *string_show(struct runtime *rt, struct string string);

bool string_is(struct string string, const char *ascii);
bool string_has_text_at(struct string string, size_t index, const char *ascii);
bool string_has_at(struct runtime *rt, struct string string, size_t index, struct string part);
bool is_one_of(uint32_t code, const char *ascii);
int string_compare(struct runtime *rt, struct string a, struct string b);

/* The first match at or after `start`, and the last of all; or NOT_FOUND. */
size_t string_find(struct runtime *rt, struct string string, struct string part, size_t start);
size_t string_find_last(struct runtime *rt, struct string string, struct string part);

/* Where the run of characters of a class that starts at `index` ends. */
size_t string_skip(struct string string, size_t index, bool (*is_in_class)(uint32_t code));
/* Where the first of the ASCII characters `stops` is from `index` on, or the string's end. */
size_t string_skip_to(struct string string, size_t index, const char *stops);

enum side { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 };

/* Strips the characters of `set`, or white space if that is NULL. */
struct string string_strip(struct runtime *rt, struct string string, const struct string *set,
                           enum side sides);

/* Builds a string: `struct writer out = {.rt = rt}`. */
struct writer {
    struct runtime *rt;
    struct vector chars;
};

void write_char(struct writer *out, uint32_t character);
void write_repeated(struct writer *out, uint32_t character, size_t count);
void write_string(struct writer *out, struct string string);
void write_text(struct writer *out, const char *ascii);
void write_printf(struct writer *out, uint32_t mark, const char *format, ...) PRINTF_LIKE(3);

static inline struct string writer_string(const struct writer *out) {
    return (struct string){out->chars.items, out->chars.size};
}
