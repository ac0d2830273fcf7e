#include "master/terminal/input.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/units.h"
#include "engine/text/encoding.h"

enum { MAX_INPUT_BYTES = 512 << 20, PIECE_BYTES = 256 << 10 };

static bool is_standard_input(const char *path) {
    return strcmp(path, "-") == 0;
}

static const char *display_name(const char *path) {
    return is_standard_input(path) ? "standard input" : path;
}

static bool open_stream(struct input *input, const char *path, struct error *err) {
    *input = (struct input){.path = path};
    input->stream = is_standard_input(path) ? stdin : fopen(path, "rb");
    return input->stream || fail(err, "cannot read %s: %s", path, strerror(errno));
}

static void close_stream(struct input *input) {
    if (input->stream && input->stream != stdin)
        fclose(input->stream);
    input->stream = NULL;
}

/* Appends the next bytes, and closes the stream at its end. */
static bool read_piece(struct input *input, struct buffer *out, struct error *err) {
    char *piece = buffer_extend(out, PIECE_BYTES);
    if (!piece)
        return fail_no_memory(err);
    const size_t size = fread(piece, 1, PIECE_BYTES, input->stream);
    if (ferror(input->stream))
        return fail(err, "cannot read %s: %s", display_name(input->path), strerror(errno));
    buffer_truncate(out, out->size - PIECE_BYTES + size);
    if (feof(input->stream))
        close_stream(input);
    input->n_bytes += size;
    return input->n_bytes <= MAX_INPUT_BYTES ||
           fail(err, "cannot read %s: it is larger than %s", display_name(input->path),
                units_size(MAX_INPUT_BYTES).text);
}

bool input_read_bytes(const char *path, struct buffer *out, struct error *err) {
    struct input input;
    bool ok = open_stream(&input, path, err);
    while (ok && input_has_more(&input))
        ok = read_piece(&input, out, err);
    input_close(&input);
    return ok;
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

bool input_open(struct input *input, const char *path, const char *encoding, struct error *err) {
    if (open_stream(input, path, err))
        input->decoder = decoder_new(encoding, err);
    return input->decoder != NULL;
}

void input_close(struct input *input) {
    close_stream(input);
    decoder_free(input->decoder);
    *input = (struct input){0};
}

bool input_read_some(struct input *input, struct buffer *out, struct error *err) {
    struct buffer bytes = {0};
    const bool ok =
        read_piece(input, &bytes, err) &&
        (decoder_add(input->decoder, bytes.data, bytes.size, !input_has_more(input), out, err) ||
         fail_within(err, "%s", display_name(input->path)));
    buffer_free(&bytes);
    return ok;
}

bool input_read_all(const char *path, const char *encoding, struct buffer *out, struct error *err) {
    struct input input;
    bool ok = input_open(&input, path, encoding, err);
    while (ok && input_has_more(&input))
        ok = input_read_some(&input, out, err);
    input_close(&input);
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
