#include "master/terminal/input.h"

#include <errno.h>
#include <stdio.h>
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

bool input_read_text(const char *path, struct buffer *out, struct error *err) {
    struct buffer bytes = {0};
    const bool ok = input_read_bytes(path, &bytes, err) &&
                    (encoding_clean(buffer_text(&bytes), bytes.size, out, err) ||
                     fail_within(err, "%s", display_name(path)));
    buffer_free(&bytes);
    return ok;
}
