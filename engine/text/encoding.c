#include "engine/text/encoding.h"

#include <string.h>
#include <unicode/ucnv.h>

static bool convert(UConverter *from, UConverter *to, const char *bytes, size_t size,
                    struct buffer *out, struct error *err) {
    UChar pivot[4096], *pivot_read = pivot, *pivot_write = pivot;
    const char *next = bytes;
    UErrorCode status = U_ZERO_ERROR;
    ucnv_setToUCallBack(from, UCNV_TO_U_CALLBACK_STOP, NULL, NULL, NULL, &status);
    do {
        char chunk[1 << 14], *end = chunk;
        status = U_ZERO_ERROR;
        ucnv_convertEx(to, from, &end, chunk + sizeof chunk, &next, bytes + size, pivot,
                       &pivot_read, &pivot_write, pivot + sizeof pivot / sizeof *pivot, false, true,
                       &status);
        buffer_append(out, chunk, (size_t)(end - chunk));
    } while (status == U_BUFFER_OVERFLOW_ERROR);
    if (U_SUCCESS(status))
        return true;
    char bad[32];
    int8_t n_bad = sizeof bad;
    status = U_ZERO_ERROR;
    ucnv_getInvalidChars(from, bad, &n_bad, &status);
    return fail(err, "byte 0x%02X at offset %zu is not %s", (uint8_t)bad[0],
                (size_t)(next - bytes) - (size_t)n_bad, ucnv_getName(from, &status));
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

bool encoding_decode(const char *bytes, size_t size, const char *encoding, struct buffer *out,
                     struct error *err) {
    UErrorCode status = U_ZERO_ERROR;
    const char *marked =
        ucnv_detectUnicodeSignature(bytes, size < 4 ? (int)size : 4, NULL, &status);
    UConverter *from = ucnv_open(marked ? marked : encoding ? encoding : "UTF-8", &status);
    UConverter *to = ucnv_open("UTF-8", &status);
    struct buffer text = {0};
    bool ok = (U_SUCCESS(status) || fail(err, "there is no encoding named \"%s\"", encoding)) &&
              convert(from, to, bytes, size, &text, err);
    if (ok && strlen(buffer_text(&text)) != text.size)
        ok = fail(err, "it has a NUL byte, so it is binary data, not text; save it as plain text");
    if (ok)
        append_with_plain_line_ends(buffer_text(&text), text.size, out);
    ok = ok && ((!text.failed && !out->failed) || fail_no_memory(err));
    buffer_free(&text);
    ucnv_close(from);
    ucnv_close(to);
    return ok;
}
