#include "engine/text/jinja/string.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "engine/text/jinja/unicode.h"
#include "engine/text/utf8.h"

enum {
    RAW_BYTE_BASE = 0xDC00,
    MAX_SHOWN_CHARS = 400,
    WORK_PER_COMPARISON = 4,
    WORK_PER_PRINTF = 64
};

struct string string_decode(struct runtime *rt, const char *bytes, size_t size, uint32_t mark) {
    uint32_t *chars = runtime_allocate(rt, size, sizeof *chars);
    size_t count = 0;
    for (size_t at = 0; at < size;) {
        uint32_t code = RAW_BYTE_BASE + (unsigned char)bytes[at];
        at += max_size(1, utf8_decode(bytes + at, size - at, &code));
        chars[count++] = code | mark;
    }
    return (struct string){chars, count};
}

struct string string_from(struct runtime *rt, const char *text) {
    return string_decode(rt, text, strlen(text), 0);
}

void string_encode(struct string string, struct buffer *bytes, struct buffer *marks) {
    for (size_t i = 0; i < string.size; i++) {
        const uint32_t code = string_at(string, i);
        const size_t start = bytes->size;
        if (code >= RAW_BYTE_BASE + 0x80 && code <= RAW_BYTE_BASE + 0xFF)
            BUFFER_PUSH(bytes, uint8_t, (uint8_t)code);
        else
            utf8_append(bytes, code);
        for (size_t at = start; marks && at < bytes->size; at++)
            BUFFER_PUSH(marks, uint8_t, (string.chars[i] & USER_MARK) != 0);
    }
}

const char *string_show(struct runtime *rt, struct string string) {
    string.size = min_size(string.size, MAX_SHOWN_CHARS);
    char *shown = runtime_allocate(rt, string.size + 1, 4);
    struct buffer bytes = {0};
    string_encode(string, &bytes, NULL);
    memcpy(shown, buffer_text(&bytes), bytes.size + 1);
    for (size_t i = 0; i < bytes.size; i++)
        if ((unsigned char)shown[i] < ' ' && shown[i] != '\n')
            shown[i] = ' ';
    buffer_free(&bytes);
    return shown;
}

bool string_has_text_at(struct string string, size_t index, const char *ascii) {
    for (; *ascii; ascii++)
        if (string_at(string, index++) != (unsigned char)*ascii)
            return false;
    return true;
}

bool string_is(struct string string, const char *ascii) {
    return string_has_text_at(string, 0, ascii) && string.size == strlen(ascii);
}

bool is_one_of(uint32_t code, const char *ascii) {
    return code > 0 && code < 0x80 && strchr(ascii, (int)code);
}

int string_compare(struct runtime *rt, struct string a, struct string b) {
    const size_t shared = min_size(a.size, b.size);
    size_t i = 0;
    while (i < shared && string_at(a, i) == string_at(b, i))
        i++;
    runtime_spend(rt, WORK_PER_COMPARISON + i);
    if (i < shared)
        return string_at(a, i) < string_at(b, i) ? -1 : 1;
    return (a.size > b.size) - (a.size < b.size);
}

bool string_has_at(struct runtime *rt, struct string string, size_t index, struct string part) {
    return index <= string.size && part.size <= string.size - index &&
           string_compare(rt, string_slice(string, index, index + part.size), part) == 0;
}

size_t string_find(struct runtime *rt, struct string string, struct string part, size_t start) {
    for (size_t at = start; at + part.size <= string.size; at++)
        if (string_has_at(rt, string, at, part))
            return at;
    return NOT_FOUND;
}

size_t string_find_last(struct runtime *rt, struct string string, struct string part) {
    for (size_t end = string.size + 1; end-- > part.size;)
        if (string_has_at(rt, string, end - part.size, part))
            return end - part.size;
    return NOT_FOUND;
}

size_t string_skip(struct string string, size_t index, bool (*is_in_class)(uint32_t code)) {
    while (index < string.size && is_in_class(string_at(string, index)))
        index++;
    return index;
}

size_t string_skip_to(struct string string, size_t index, const char *stops) {
    while (index < string.size && !is_one_of(string_at(string, index), stops))
        index++;
    return index;
}

static bool is_stripped(struct runtime *rt, struct string string, size_t index,
                        const struct string *set) {
    runtime_spend(rt, 2);
    return set ? string_find(rt, *set, string_slice(string, index, index + 1), 0) != NOT_FOUND
               : unicode_is_space(string_at(string, index));
}

struct string string_strip(struct runtime *rt, struct string string, const struct string *set,
                           enum side sides) {
    size_t start = 0, end = string.size;
    while ((sides & SIDE_LEFT) && start < end && is_stripped(rt, string, start, set))
        start++;
    while ((sides & SIDE_RIGHT) && start < end && is_stripped(rt, string, end - 1, set))
        end--;
    return string_slice(string, start, end);
}

void write_repeated(struct writer *out, uint32_t character, size_t count) {
    uint32_t *chars = vector_extend(out->rt, &out->chars, count, sizeof *chars);
    for (size_t i = 0; i < count; i++)
        chars[i] = character;
}

void write_char(struct writer *out, uint32_t character) {
    write_repeated(out, character, 1);
}

void write_string(struct writer *out, struct string string) {
    vector_append(out->rt, &out->chars, string.chars, string.size, sizeof *string.chars);
}

void write_text(struct writer *out, const char *ascii) {
    while (*ascii)
        write_char(out, (unsigned char)*ascii++);
}

void write_printf(struct writer *out, uint32_t mark, const char *format, ...) {
    char small[64];
    va_list arguments;
    va_start(arguments, format);
    const size_t size = (size_t)vsnprintf(small, sizeof small, format, arguments);
    va_end(arguments);
    runtime_spend(out->rt, WORK_PER_PRINTF + 8 * (uint64_t)size);
    char *text = small;
    if (size >= sizeof small) {
        text = runtime_allocate(out->rt, size + 1, 1);
        va_start(arguments, format);
        vsnprintf(text, size + 1, format, arguments);
        va_end(arguments);
    }
    for (size_t i = 0; i < size; i++)
        write_char(out, (unsigned char)text[i] | mark);
}
