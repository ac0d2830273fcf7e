#include "master/terminal/escape.h"

#include <stdio.h>

#include "engine/text/utf8.h"

void escape_print(const char *text, size_t size) {
    for (size_t at = 0, length; at < size; at += length ? length : 1) {
        uint32_t code = 0;
        length = utf8_decode(text + at, size - at, &code);
        if (code == '\n' || code == '\r' || code == '\t' || code == '\\') {
            printf("\\%c", code == '\n' ? 'n' : code == '\r' ? 'r' : code == '\t' ? 't' : '\\');
        } else if (code < ' ' || (code >= 0x7F && code < 0xA0)) {
            printf("\\x%02X", (unsigned char)text[at]);
            length = 0;
        } else {
            fwrite(text + at, 1, length, stdout);
        }
    }
}
