#include "master/terminal/input.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/units.h"
#include "engine/text/encoding.h"

enum { MAX_INPUT_BYTES = 512 << 20 };

static bool is_standard_input(const char *path) {
    return strcmp(path, "-") == 0;
}

static const char *display_name(const char *path) {
    return is_standard_input(path) ? "standard input" : path;
}

static bool read_stream(FILE *stream, struct buffer *out, struct error *err) {
    char chunk[1 << 16];
    while (!feof(stream)) {
        const size_t size = fread(chunk, 1, sizeof chunk, stream);
        if (ferror(stream))
            return fail(err, "%s", strerror(errno));
        if (out->size + size > MAX_INPUT_BYTES)
            return fail(err, "it is larger than %s", units_size(MAX_INPUT_BYTES).text);
        buffer_append(out, chunk, size);
        if (out->failed)
            return fail_no_memory(err);
    }
    return true;
}

bool input_read_bytes(const char *path, struct buffer *out, struct error *err) {
    FILE *stream = is_standard_input(path) ? stdin : fopen(path, "rb");
    const bool ok = stream ? read_stream(stream, out, err) : fail(err, "%s", strerror(errno));
    if (stream && !is_standard_input(path))
        fclose(stream);
    return ok || fail_within(err, "cannot read %s", display_name(path));
}

bool input_read_text(const char *path, const char *encoding, struct buffer *out,
                     struct error *err) {
    struct buffer bytes = {0};
    const bool ok = input_read_bytes(path, &bytes, err) &&
                    (encoding_decode(buffer_text(&bytes), bytes.size, encoding, out, err) ||
                     fail_within(err, "%s", display_name(path)));
    buffer_free(&bytes);
    return ok;
}

/* The byte that the escape at the start of `text` stands for, and the escape's length; or 0. */
static size_t read_escape(const char *text, char *byte) {
    static const char letters[] = "nrt'\"\\", meanings[] = "\n\r\t'\"\\";
    if (text[0] != '\\' || !text[1])
        return 0;
    const char *letter = strchr(letters, text[1]);
    if (letter) {
        *byte = meanings[letter - letters];
        return 2;
    }
    if (text[1] != 'x' || !isxdigit((unsigned char)text[2]) || !isxdigit((unsigned char)text[3]))
        return 0;
    *byte = (char)strtol((char[]){text[2], text[3], '\0'}, NULL, 16);
    return *byte ? 4 : 0;
}

void input_unescape(struct buffer *out, const char *text) {
    while (*text) {
        char byte;
        const size_t length = read_escape(text, &byte);
        buffer_append(out, length ? &byte : text, 1);
        text += length ? length : 1;
    }
}
