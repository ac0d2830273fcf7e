#include "master/commands/run/text_reader.h"

#include "engine/text/encoding.h"

bool text_reader_start(struct text_reader *reader, const struct run_options *options,
                       const struct text_source *source, struct error *err) {
    reader->is_file = source->path != NULL;
    reader->expands_escapes =
        options->escapes == CHOICE_YES || (options->escapes == CHOICE_NONE && !reader->is_file);
    const bool is_prompt = source != &options->system;
    if (source->text)
        return encoding_decode_argument(source->text, options->encoding, is_prompt, &reader->text,
                                        err) ||
               fail_within(err, is_prompt ? "-p" : "-sys");
    return !source->path || (input_open(&reader->input, source->path, options->encoding, err) &&
                             input_read_some(&reader->input, &reader->text, err));
}

static void append_from(const struct text_reader *reader, size_t start, struct buffer *out) {
    (reader->expands_escapes ? input_unescape
                             : buffer_append_text)(out, buffer_text(&reader->text) + start);
}

static bool gauge_from(const struct text_reader *reader, size_t start, struct gauge *gauge,
                       struct error *err) {
    struct buffer piece = {0};
    append_from(reader, start, &piece);
    const bool ok = gauge_add(gauge, piece.data, piece.size, err);
    buffer_free(&piece);
    return ok;
}

bool text_reader_finish(struct text_reader *reader, struct gauge *gauge, struct buffer *out,
                        struct error *err) {
    struct buffer *text = &reader->text;
    for (size_t n_gauged = 0; input_has_more(&reader->input);) {
        if (!gauge_from(reader, n_gauged, gauge, err))
            return false;
        n_gauged = text->size;
        if (!input_read_some(&reader->input, text, err))
            return false;
    }
    if (reader->is_file && text->size && text->data[text->size - 1] == '\n')
        buffer_truncate(text, text->size - 1);
    append_from(reader, 0, out);
    return !(text->failed || out->failed) || fail_no_memory(err);
}

void text_reader_clear(struct text_reader *reader) {
    input_close(&reader->input);
    buffer_free(&reader->text);
}
