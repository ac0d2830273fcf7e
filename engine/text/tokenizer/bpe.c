/* GPT-2's byte-level BPE: cuts text into pieces, spells their bytes in a printable alphabet, and
 * merges within each piece in the order of a list. */
#include <string.h>

#include "engine/text/tokenizer/byte_letters.h"
#include "engine/text/tokenizer/codec.h"
#include "engine/text/tokenizer/merge_list.h"
#include "engine/text/tokenizer/merger.h"
#include "engine/text/tokenizer/pretokenizer.h"
#include "engine/text/utf8.h"
#include "kernels/numbers.h"

struct bpe {
    const struct vocabulary *vocabulary;
    struct pretokenizer *pretokenizer;
    struct string_index merges;
    bool has_byte[256];
};

struct encoder {
    const struct bpe *model;
    const struct codec_job *job;
    struct merger merger;
    struct buffer repaired, stored, merge;
};

static bool find_bytes(struct bpe *model, struct error *err) {
    struct buffer letter = {0};
    for (unsigned byte = 0; byte < COUNT_OF(model->has_byte); byte++) {
        buffer_truncate(&letter, 0);
        byte_letters_append(&letter, (unsigned char)byte);
        model->has_byte[byte] =
            vocabulary_find(model->vocabulary, buffer_text(&letter), letter.size) != TOKEN_NONE;
    }
    const bool ok = !letter.failed || fail_no_memory(err);
    buffer_free(&letter);
    return ok;
}

static bool load(void *state, const struct vocabulary *vocabulary, const struct gguf *file,
                 struct codec_defaults *defaults, struct error *err) {
    struct bpe *model = state;
    model->vocabulary = vocabulary;
    struct gguf_string name = {0};
    if (!find_bytes(model, err) || !gguf_get_string(file, TOKENIZER_KEY("pre"), &name, err))
        return false;
    if (name.size == 0)
        name = (struct gguf_string){"default", strlen("default")};
    model->pretokenizer = pretokenizer_new(name, err);
    if (!model->pretokenizer)
        return false;
    const struct pretokenizer_traits traits = pretokenizer_traits(model->pretokenizer);
    *defaults = (struct codec_defaults){
        .bos = 11, .eos = TOKEN_NONE, .add_bos = traits.add_bos, .normal_form = traits.normal_form};
    return merge_list_load(&model->merges, file, err);
}

static void unload(void *state) {
    struct bpe *model = state;
    pretokenizer_free(model->pretokenizer);
    string_index_free(&model->merges);
}

static uint32_t rank_pair(void *context, const char *text, size_t left_size, size_t right_size) {
    struct encoder *encoder = context;
    return merge_list_rank(&encoder->model->merges, &encoder->merge, text, left_size, right_size);
}

/* A merged symbol that is no token, or a reserved one, is spelled out. */
static bool emit_symbol(void *context, const char *text, size_t size, struct error *err) {
    (void)err;
    const struct encoder *encoder = context;
    if (codec_emit_whole(encoder->job, encoder->model->vocabulary, text, size))
        return true;
    for (size_t at = 0, length; at < size; at += length) {
        length = merger_character_size(text + at, size - at);
        codec_emit_whole(encoder->job, encoder->model->vocabulary, text + at, length);
    }
    return true;
}

static bool encode_piece(void *context, const char *text, size_t size, struct error *err) {
    struct encoder *encoder = context;
    struct buffer *stored = &encoder->stored;
    buffer_truncate(stored, 0);
    /* Some vocabularies, SmolLM's among them, lack a few rare bytes. Their publishers' tokenizers
     * leave those out before merging, so that is what the model has seen. */
    for (size_t i = 0; i < size; i++)
        if (encoder->model->has_byte[(unsigned char)text[i]])
            byte_letters_append(stored, (unsigned char)text[i]);
    if (stored->failed || !merge_list_make_room(&encoder->merge, stored->size, err))
        return fail_no_memory(err);
    if (stored->size > 0 && pretokenizer_traits(encoder->model->pretokenizer).ignore_merges &&
        codec_emit_whole(encoder->job, encoder->model->vocabulary, stored->data, stored->size))
        return true;
    return merger_run(&encoder->merger, stored->data, stored->size, err);
}

static bool encode_text(void *context, const char *text, size_t size, struct error *err) {
    struct encoder *encoder = context;
    struct buffer *repaired = &encoder->repaired;
    buffer_truncate(repaired, 0);
    utf8_append_valid(repaired, text, size);
    if (repaired->failed)
        return fail_no_memory(err);
    return pretokenizer_split(encoder->model->pretokenizer, repaired->data, repaired->size,
                              encode_piece, encoder, err);
}

static bool encode(const void *state, const struct codec_job *job, struct error *err) {
    struct encoder encoder = {
        .model = state,
        .job = job,
        .merger = {.rank = rank_pair, .emit = emit_symbol, .context = &encoder},
    };
    const bool ok = codec_emit_fragments(job, encode_text, &encoder, err);
    merger_free(&encoder.merger);
    buffer_free(&encoder.repaired);
    buffer_free(&encoder.stored);
    buffer_free(&encoder.merge);
    return ok;
}

const struct codec codec_bpe = {
    .name = "gpt2",
    .state_size = sizeof(struct bpe),
    .load = load,
    .unload = unload,
    .encode = encode,
    .decode = byte_letters_decode,
};
