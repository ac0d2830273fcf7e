/* SentencePiece's BPE: marks spaces, merges characters by the score of the joined token, and falls
 * back on bytes. Gemma 4's differs only in that it merges in the order of a list. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/text/tokenizer/codec.h"
#include "engine/text/tokenizer/merge_list.h"
#include "engine/text/tokenizer/merger.h"

struct sentencepiece {
    const struct vocabulary *vocabulary;
    uint32_t *ranks; /* by id; NULL if it has merges */
    struct string_index merges;
    int32_t byte_ids[256];
    bool add_space_prefix;
    bool are_neighbours[256][256]; /* whether any token has the first byte before the second */
};

struct encoder {
    const struct sentencepiece *model;
    const struct codec_job *job;
    struct merger merger;
    struct buffer stored, merge;
};

/* The higher the score, the lower the rank. A float's bits order its magnitude. */
static uint32_t rank_of_score(float score) {
    const float magnitude = fabsf(score);
    uint32_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    return score < 0 ? 0x80000000U + bits : 0x80000000U - bits;
}

static bool load_ranks(struct sentencepiece *model, const struct gguf *file, struct error *err) {
    const struct gguf_value *scores;
    if (!vocabulary_column(model->vocabulary, file, TOKENIZER_KEY("scores"), &scores, err))
        return false;
    model->ranks = calloc(model->vocabulary->size, sizeof *model->ranks);
    if (!model->ranks)
        return fail_no_memory(err);
    for (size_t id = 0; scores && id < model->vocabulary->size; id++) {
        double score;
        if (!gguf_float_at(scores, id, &score, err))
            return false;
        if (isnan(score))
            return fail(err, "the score of token %zu is not a number", id);
        model->ranks[id] = rank_of_score((float)score);
    }
    return true;
}

static int32_t find_byte(const struct vocabulary *vocabulary, unsigned char byte) {
    char name[sizeof "<0xXX>"];
    snprintf(name, sizeof name, "<0x%02X>", byte);
    const int32_t id = vocabulary_find_text(vocabulary, name);
    return id != TOKEN_NONE ? id : vocabulary_find(vocabulary, (const char *)&byte, 1);
}

static bool load_shared(struct sentencepiece *model, const struct vocabulary *vocabulary,
                        const struct gguf *file, struct error *err) {
    model->vocabulary = vocabulary;
    for (unsigned byte = 0; byte < 256; byte++)
        model->byte_ids[byte] = find_byte(vocabulary, (unsigned char)byte);
    for (size_t id = 0; id < vocabulary->size; id++) {
        const unsigned char *bytes = (const unsigned char *)vocabulary->texts[id].data;
        for (size_t i = 1; i < vocabulary->texts[id].size; i++)
            model->are_neighbours[bytes[i - 1]][bytes[i]] = true;
    }
    return gguf_get_bool(file, TOKENIZER_KEY("add_space_prefix"), &model->add_space_prefix, err);
}

static bool load_scored(void *state, const struct vocabulary *vocabulary, const struct gguf *file,
                        struct codec_defaults *defaults, struct error *err) {
    struct sentencepiece *model = state;
    *defaults = (struct codec_defaults){.bos = 1, .eos = 2, .add_bos = true};
    model->add_space_prefix = true;
    return load_shared(model, vocabulary, file, err) && load_ranks(model, file, err);
}

/* Early files say not to add BOS, without which the model writes nonsense. */
static bool load_gemma4(void *state, const struct vocabulary *vocabulary, const struct gguf *file,
                        struct codec_defaults *defaults, struct error *err) {
    struct sentencepiece *model = state;
    *defaults = (struct codec_defaults){.bos = vocabulary_find_text(vocabulary, "<bos>"),
                                        .eos = vocabulary_find_text(vocabulary, "<eos>"),
                                        .needs_bos = true};
    return load_shared(model, vocabulary, file, err) && merge_list_load(&model->merges, file, err);
}

static void unload(void *state) {
    struct sentencepiece *model = state;
    free(model->ranks);
    string_index_free(&model->merges);
}

static uint32_t rank_pair(void *context, const char *text, size_t left_size, size_t right_size) {
    struct encoder *encoder = context;
    const struct sentencepiece *model = encoder->model;
    if (!model->ranks)
        return merge_list_rank(&model->merges, &encoder->merge, text, left_size, right_size);
    const int32_t id = vocabulary_find(model->vocabulary, text, left_size + right_size);
    return id == TOKEN_NONE ? MERGER_NO_RANK : model->ranks[id];
}

static bool emit_symbol(void *context, const char *text, size_t size, struct error *err) {
    const struct encoder *encoder = context;
    if (codec_emit_whole(encoder->job, encoder->model->vocabulary, text, size))
        return true;
    for (size_t i = 0; i < size; i++) {
        const int32_t id = encoder->model->byte_ids[(unsigned char)text[i]];
        if (id == TOKEN_NONE)
            return fail(err, "this vocabulary cannot spell \"%s\": it has no token for byte 0x%02X",
                        gguf_quote((struct gguf_string){text, size}).text, (unsigned char)text[i]);
        BUFFER_PUSH(encoder->job->ids, int32_t, id);
    }
    return true;
}

/* No merge crosses two bytes that no token has side by side. Cutting there changes nothing, and
 * makes most runs about a word long. */
static bool merge_in_runs(struct encoder *encoder, const char *text, size_t size,
                          struct error *err) {
    const unsigned char *bytes = (const unsigned char *)text;
    for (size_t start = 0, end = 0; start < size; start = end) {
        do
            end += merger_character_size(text + end, size - end);
        while (end < size && encoder->model->are_neighbours[bytes[end - 1]][bytes[end]]);
        if (!merge_list_make_room(&encoder->merge, end - start, err) ||
            !merger_run(&encoder->merger, text + start, end - start, err))
            return false;
    }
    return true;
}

static bool encode_text(void *context, const char *text, size_t size, struct error *err) {
    struct encoder *encoder = context;
    struct buffer *stored = &encoder->stored;
    buffer_truncate(stored, 0);
    if (encoder->model->add_space_prefix)
        buffer_append_text(stored, SPACE_MARK);
    for (size_t i = 0; i < size; i++) {
        if (text[i] == ' ')
            buffer_append_text(stored, SPACE_MARK);
        else
            buffer_append(stored, &text[i], 1);
    }
    if (stored->failed)
        return fail_no_memory(err);
    return merge_in_runs(encoder, stored->data, stored->size, err);
}

static bool encode(const void *state, const struct codec_job *job, struct error *err) {
    struct encoder encoder = {
        .model = state,
        .job = job,
        .merger = {.rank = rank_pair, .emit = emit_symbol, .context = &encoder},
    };
    const bool ok = codec_emit_fragments(job, encode_text, &encoder, err);
    merger_free(&encoder.merger);
    buffer_free(&encoder.stored);
    buffer_free(&encoder.merge);
    return ok;
}

const struct codec codec_sentencepiece = {
    .name = "llama",
    .state_size = sizeof(struct sentencepiece),
    .load = load_scored,
    .unload = unload,
    .encode = encode,
    .decode = codec_unmark_spaces,
};

const struct codec codec_gemma4 = {
    .name = "gemma4",
    .state_size = sizeof(struct sentencepiece),
    .load = load_gemma4,
    .unload = unload,
    .encode = encode,
    .decode = codec_unmark_spaces,
};
