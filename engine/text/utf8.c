#include "engine/text/utf8.h"

static size_t announced_length(unsigned char lead) {
    if (lead < 0x80)
        return 1;
    if (lead < 0xC2 || lead > 0xF4)
        return 0;
    return lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
}

static bool is_continuation(char byte) {
    return ((unsigned char)byte & 0xC0) == 0x80;
}

size_t utf8_decode(const char *text, size_t size, uint32_t *code_point) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const size_t length = size ? announced_length((unsigned char)text[0]) : 0;
    if (length == 0 || length > size)
        return 0;
    uint32_t value = (unsigned char)text[0] & (length == 1 ? 0x7FU : 0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if (!is_continuation(text[i]))
            return 0;
        value = value << 6 | ((unsigned char)text[i] & 0x3FU);
    }
    if (value < least[length] || value > 0x10FFFF || (value >= 0xD800 && value <= 0xDFFF))
        return 0;
    *code_point = value;
    return length;
}

void utf8_append(struct buffer *out, uint32_t code_point) {
    static const unsigned char leads[] = {0, 0, 0xC0, 0xE0, 0xF0};
    const size_t length =
        code_point < 0x80 ? 1 : 2 + (size_t)(code_point >= 0x800) + (code_point >= 0x10000);
    unsigned char bytes[4];
    for (size_t i = length - 1; i > 0; i--, code_point >>= 6)
        bytes[i] = 0x80 | (code_point & 0x3F);
    bytes[0] = (unsigned char)(leads[length] | code_point);
    buffer_append(out, bytes, length);
}

void utf8_append_valid(struct buffer *out, const char *text, size_t size) {
    for (size_t at = 0; at < size;) {
        uint32_t code_point = UTF8_REPLACEMENT;
        const size_t length = utf8_decode(text + at, size - at, &code_point);
        utf8_append(out, code_point);
        at += length ? length : 1;
    }
}

size_t utf8_complete_size(const char *text, size_t size) {
    for (size_t n_bytes = 1; n_bytes <= 3 && n_bytes <= size; n_bytes++) {
        const char byte = text[size - n_bytes];
        if (!is_continuation(byte))
            return announced_length((unsigned char)byte) > n_bytes ? size - n_bytes : size;
    }
    return size;
}

size_t utf8_count(const char *text, size_t size) {
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += !is_continuation(text[i]);
    return count;
}
