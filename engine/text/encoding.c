#include "engine/text/encoding.h"

#include <string.h>

#include "engine/text/utf8.h"
#include "kernels/numbers.h"

enum { BYTE_ORDER_MARK = 0xFEFF };

struct wide_encoding {
    size_t unit_bytes;
    bool is_big_endian;
};

/* UTF-32 comes first, since its little-endian mark starts with that of UTF-16. */
static const struct wide_encoding wide_encodings[] = {{4, false}, {4, true}, {2, false}, {2, true}};

/* Where Windows-1252 differs from Latin-1: 0x80 to 0x9F. */
static const uint16_t windows_1252[32] = {
    0x20AC, 0x0081, 0x201A, 0x0192, 0x201E, 0x2026, 0x2020, 0x2021, 0x02C6, 0x2030, 0x0160,
    0x2039, 0x0152, 0x008D, 0x017D, 0x008F, 0x0090, 0x2018, 0x2019, 0x201C, 0x201D, 0x2022,
    0x2013, 0x2014, 0x02DC, 0x2122, 0x0161, 0x203A, 0x0153, 0x009D, 0x017E, 0x0178,
};

static uint32_t read_unit(const struct wide_encoding *encoding, const char *bytes) {
    uint32_t unit = 0;
    for (size_t i = 0; i < encoding->unit_bytes; i++)
        unit =
            unit << 8 | (uint8_t)bytes[encoding->is_big_endian ? i : encoding->unit_bytes - 1 - i];
    return unit;
}

/* How many units are ASCII text; 0 if any is a NUL or no character at all. */
static size_t count_ascii(const struct wide_encoding *encoding, const char *bytes, size_t size) {
    size_t count = 0;
    for (size_t at = 0; at + encoding->unit_bytes <= size; at += encoding->unit_bytes) {
        const uint32_t unit = read_unit(encoding, bytes + at);
        if (unit == 0 || unit > 0x10FFFF)
            return 0;
        count += unit >= '\t' && unit < 0x7F;
    }
    return count;
}

/* Whether it is UTF-8 text but for some NULs. Wide text that is not mostly ASCII hardly ever is. */
static bool is_narrow_between_zeros(const char *bytes, size_t size) {
    for (size_t at = 0, length; at < size; at += length) {
        uint32_t code;
        length = utf8_decode(bytes + at, size - at, &code);
        if (length == 0 || (code < ' ' && !strchr("\t\n\r", (int)code)))
            return false;
    }
    return true;
}

/* By its mark, or else by the zero bytes that spaces and line ends have in a wide encoding. */
static const struct wide_encoding *detect_wide(const char *bytes, size_t size) {
    const struct wide_encoding *best = NULL;
    size_t best_count = 0;
    for (size_t i = 0; i < COUNT_OF(wide_encodings); i++) {
        const struct wide_encoding *encoding = &wide_encodings[i];
        if (size >= encoding->unit_bytes && read_unit(encoding, bytes) == BYTE_ORDER_MARK)
            return encoding;
        const size_t count = size % encoding->unit_bytes ? 0 : count_ascii(encoding, bytes, size);
        if (count > best_count && count * encoding->unit_bytes >= size / 64) {
            best = encoding;
            best_count = count;
        }
    }
    const bool is_doubtful = best && 2 * best_count * best->unit_bytes <= size;
    return is_doubtful && is_narrow_between_zeros(bytes, size) ? NULL : best;
}

static void decode_wide(const struct wide_encoding *encoding, const char *bytes, size_t size,
                        struct buffer *out) {
    const size_t step = encoding->unit_bytes;
    for (size_t at = 0; at + step <= size; at += step) {
        uint32_t unit = read_unit(encoding, bytes + at);
        const uint32_t next = at + 2 * step <= size ? read_unit(encoding, bytes + at + step) : 0;
        if (unit >> 10 == 0xD800 >> 10 && next >> 10 == 0xDC00 >> 10) {
            unit = 0x10000 + ((unit & 0x3FF) << 10 | (next & 0x3FF));
            at += step;
        }
        const bool is_character = unit <= 0x10FFFF && unit >> 11 != 0xD800 >> 11;
        utf8_append(out, is_character ? unit : UTF8_REPLACEMENT);
    }
}

/* Text in a legacy code page has stray high bytes, and next to no valid multi-byte characters. */
static bool is_legacy(const char *bytes, size_t size) {
    size_t n_stray = 0, n_multibyte = 0;
    size = utf8_complete_size(bytes, size);
    for (size_t at = 0; at < size;) {
        uint32_t code_point;
        const size_t length = utf8_decode(bytes + at, size - at, &code_point);
        n_stray += length == 0;
        n_multibyte += length > 1;
        at += max_size(length, 1);
    }
    return n_stray > n_multibyte;
}

static void decode_legacy(const char *bytes, size_t size, struct buffer *out) {
    for (size_t at = 0; at < size; at++) {
        const uint8_t byte = (uint8_t)bytes[at];
        utf8_append(out, byte >= 0x80 && byte < 0xA0 ? windows_1252[byte - 0x80] : byte);
    }
}

static void append_with_plain_line_ends(const char *text, size_t size, struct buffer *out) {
    size_t at = strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    while (at < size) {
        const size_t length = strcspn(text + at, "\r");
        buffer_append(out, text + at, length);
        at += length + 1;
        if (at <= size && text[at] != '\n')
            buffer_append_text(out, "\n");
    }
}

bool encoding_clean(const char *bytes, size_t size, struct buffer *out, struct error *err) {
    struct buffer text = {0};
    const struct wide_encoding *wide = detect_wide(bytes, size);
    if (wide)
        decode_wide(wide, bytes, size, &text);
    else if (is_legacy(bytes, size))
        decode_legacy(bytes, size, &text);
    else
        buffer_append(&text, bytes, size);

    const bool is_text = strlen(buffer_text(&text)) == text.size;
    if (is_text)
        append_with_plain_line_ends(buffer_text(&text), text.size, out);
    const bool has_memory = !text.failed && !out->failed;
    buffer_free(&text);
    if (!is_text)
        return fail(err,
                    "it has a NUL byte, so it is binary data, not text; save it as plain text");
    return has_memory || fail_no_memory(err);
}
