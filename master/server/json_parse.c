#include "master/server/json_parse.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/buffer.h"

enum { ESCAPE_SIZE = sizeof "\\uD83D" - 1 };
static const char high_digits[] = "89abAB", low_digits[] = "cdefCDEF";

static bool is_one_of(char byte, const char *set) {
    return byte && strchr(set, byte);
}

static bool is_surrogate(const char *at, const char *second_digits) {
    static const char hex[] = "0123456789abcdefABCDEF";
    return at[0] == '\\' && at[1] == 'u' && is_one_of(at[2], "dD") &&
           is_one_of(at[3], second_digits) && is_one_of(at[4], hex) && is_one_of(at[5], hex);
}

/* These two return how many bytes they have read. A client that cuts a UTF-16 string to a length
 * can leave half of a pair. */
static size_t append_escape(struct buffer *out, const char *at) {
    const bool is_high = is_surrogate(at, high_digits);
    const bool is_pair = is_high && is_surrogate(at + ESCAPE_SIZE, low_digits);
    if (!is_pair && (is_high || is_surrogate(at, low_digits))) {
        buffer_append_text(out, "\\uFFFD");
        return ESCAPE_SIZE;
    }
    const size_t size = is_pair ? 2 * (size_t)ESCAPE_SIZE : 1 + (size_t)(at[1] != '\0');
    buffer_append(out, at, size);
    return size;
}

/* Tools' schemas have huge whole numbers as bounds. */
static size_t append_number(struct buffer *out, const char *at) {
    const size_t size = strspn(at, "+-.0123456789eE");
    char *whole_end;
    errno = 0;
    const bool is_huge = strtoll(at, &whole_end, 10) && errno == ERANGE && whole_end == at + size;
    buffer_append(out, at, size);
    buffer_append_text(out, is_huge ? ".0" : "");
    return size;
}

static void append_mended(struct buffer *out, const char *text, size_t size) {
    bool is_in_string = false;
    for (const char *at = text; at < text + size;) {
        is_in_string ^= *at == '"';
        if (is_in_string && *at == '\\')
            at += append_escape(out, at);
        else if (!is_in_string && is_one_of(*at, "-0123456789"))
            at += append_number(out, at);
        else
            buffer_append(out, at++, 1);
    }
}

json_t *json_parse(const char *text, size_t size, json_error_t *problem) {
    const size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL;
    json_t *value = json_loadb(text, size, flags, problem);
    if (value)
        return value;
    struct buffer mended = {0};
    append_mended(&mended, text, size);
    if (!mended.failed)
        value = json_loadb(buffer_text(&mended), mended.size, flags, problem);
    buffer_free(&mended);
    return value;
}
