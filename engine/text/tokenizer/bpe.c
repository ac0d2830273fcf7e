/* GPT-2's byte-level BPE: cuts text into pieces, spells their bytes in a printable alphabet, and
 * merges within each piece in the order of a list. */
#include <string.h>

#include "engine/text/tokenizer/codec.h"
#include "engine/text/tokenizer/merger.h"
#include "engine/text/tokenizer/pretokenizer.h"
#include "engine/text/utf8.h"
#include "kernels/numbers.h"

/* The bytes that do not print take the code points from U+0100 on. The rest keep their own. */
static const struct {
    uint32_t first_byte, first_code_point, count;
} moved_bytes[] = {{0x00, 0x100, 33}, {0x7F, 0x121, 34}, {0xAD, 0x143, 1}};

struct bpe {
    const struct vocabulary *vocabulary;
    struct pretokenizer *pretokenizer;
    struct string_index merges; /* "left right" */
    bool has_byte[256];
};

struct encoder {
    const struct bpe *model;
    const struct codec_job *job;
    struct merger merger;
    struct buffer repaired, stored, merge;
};

static uint32_t letter_of_byte(unsigned char byte) {
    for (size_t i = 0; i < COUNT_OF(moved_bytes); i++)
        if (byte - moved_bytes[i].first_byte < moved_bytes[i].count)
            return byte - moved_bytes[i].first_byte + moved_bytes[i].first_code_point;
    return byte;
}

/* Above 0xFF if the letter is not in the alphabet. */
static uint32_t byte_of_letter(uint32_t letter) {
    for (size_t i = 0; i < COUNT_OF(moved_bytes); i++)
        if (letter - moved_bytes[i].first_code_point < moved_bytes[i].count)
            return letter - moved_bytes[i].first_code_point + moved_bytes[i].first_byte;
    return letter;
}

static bool find_bytes(struct bpe *model, struct error *err) {
    struct buffer letter = {0};
    for (unsigned byte = 0; byte < COUNT_OF(model->has_byte); byte++) {
        buffer_truncate(&letter, 0);
        utf8_append(&letter, letter_of_byte((unsigned char)byte));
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
    const struct gguf_value *merges = vocabulary_strings(file, TOKENIZER_KEY("merges"), err);
    return merges && (string_index_build(&model->merges, merges->strings, merges->count, err) ||
                      fail_within(err, TOKENIZER_KEY("merges")));
}

static void unload(void *state) {
    struct bpe *model = state;
    pretokenizer_free(model->pretokenizer);
    string_index_free(&model->merges);
}

static uint32_t rank_pair(void *context, const char *text, size_t left_size, size_t right_size) {
    struct encoder *encoder = context;
    const size_t size = left_size + 1 + right_size;
    char *merge = encoder->merge.data;
    memcpy(merge, text, left_size);
    merge[left_size] = ' ';
    memcpy(merge + left_size + 1, text + left_size, right_size);
    const int32_t position = string_index_find(&encoder->model->merges, merge, size);
    return position < 0 ? MERGER_NO_RANK : (uint32_t)position;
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
            utf8_append(stored, letter_of_byte((unsigned char)text[i]));
    buffer_truncate(&encoder->merge, 0);
    if (stored->failed || !buffer_extend(&encoder->merge, stored->size + 1))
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

/* What is not in the alphabet stands for itself. */
static void decode(struct gguf_string stored, struct buffer *text) {
    for (size_t at = 0; at < stored.size;) {
        uint32_t letter = UINT32_MAX;
        const size_t length = max_size(1, utf8_decode(stored.data + at, stored.size - at, &letter));
        const uint32_t byte = byte_of_letter(letter);
        if (byte <= UINT8_MAX)
            BUFFER_PUSH(text, uint8_t, (uint8_t)byte);
        else
            buffer_append(text, stored.data + at, length);
        at += length;
    }
}

const struct codec codec_bpe = {"gpt2", sizeof(struct bpe), load, unload, encode, decode};
