/* BERT's WordPiece: spells each word with the longest tokens that fit, from the left. A word that
 * cannot be spelled so is one unknown token.
 *
 * Publishers mark the tokens that continue a word, as in "##ing". GGUF marks the others instead, as
 * SentencePiece does: "▁play" and "ing". */
#include <string.h>

#include "engine/text/tokenizer/bert_words.h"
#include "engine/text/tokenizer/codec.h"
#include "engine/text/utf8.h"

struct wordpiece {
    const struct vocabulary *vocabulary;
    struct bert_words words;
    int32_t unknown;
};

struct encoder {
    const struct wordpiece *model;
    const struct codec_job *job;
};

static bool find_role(const struct vocabulary *vocabulary, const struct gguf *file, const char *key,
                      const char *spelling, int32_t *id, struct error *err) {
    *id = vocabulary_find_text(vocabulary, spelling);
    return vocabulary_read_id(vocabulary, file, key, id, err) &&
           (*id != TOKEN_NONE ||
            fail(err, "%s is missing, and no token is %s; convert the model again", key, spelling));
}

static bool load(void *state, const struct vocabulary *vocabulary, const struct gguf *file,
                 struct codec_defaults *defaults, struct error *err) {
    struct wordpiece *model = state;
    model->vocabulary = vocabulary;
    *defaults = (struct codec_defaults){.bos = vocabulary_find_text(vocabulary, "[CLS]"),
                                        .needs_bos = true,
                                        .needs_separator = true,
                                        .folds_text = true};
    /* Older files do not say whether they are cased, but then their vocabulary has capitals. */
    const bool lowers = vocabulary_find_text(vocabulary, SPACE_MARK "A") == TOKEN_NONE;
    return vocabulary_read_id(vocabulary, file, TOKENIZER_KEY("cls_token_id"), &defaults->bos,
                              err) &&
           find_role(vocabulary, file, SEPARATOR_ID_KEY, "[SEP]", &defaults->eos, err) &&
           find_role(vocabulary, file, TOKENIZER_KEY("unknown_token_id"), "[UNK]", &model->unknown,
                     err) &&
           bert_words_load(&model->words, file, lowers, err);
}

static void unload(void *state) {
    (void)state;
}

/* Emits the longest token at `start` of a marked word, and returns where it ends, or 0. */
static size_t emit_longest(const struct encoder *encoder, const char *word, size_t start,
                           size_t size) {
    /* Within a word, the mark is a character like any other, and must not start another word. */
    if (start > 0 && size - start > SPACE_MARK_SIZE &&
        memcmp(word + start, SPACE_MARK, SPACE_MARK_SIZE) == 0)
        size = start + SPACE_MARK_SIZE;
    for (size_t end = size; end > (start ? start : SPACE_MARK_SIZE);
         end = utf8_complete_size(word, end - 1))
        if (codec_emit_whole(encoder->job, encoder->model->vocabulary, word + start, end - start))
            return end;
    return 0;
}

static bool spell_word(const struct encoder *encoder, const char *text, size_t size) {
    char word[SPACE_MARK_SIZE + 4 * WORDPIECE_MAX_CHARACTERS] = SPACE_MARK;
    if (utf8_count(text, size) > WORDPIECE_MAX_CHARACTERS)
        return false;
    memcpy(word + SPACE_MARK_SIZE, text, size);
    size += SPACE_MARK_SIZE;
    size_t at = 0;
    do
        at = emit_longest(encoder, word, at, size);
    while (at > 0 && at < size);
    return at == size;
}

static bool encode_word(void *context, const char *text, size_t size, struct error *err) {
    (void)err;
    const struct encoder *encoder = context;
    struct buffer *ids = encoder->job->ids;
    const size_t size_before = ids->size;
    if (!spell_word(encoder, text, size)) {
        buffer_truncate(ids, size_before);
        BUFFER_PUSH(ids, int32_t, encoder->model->unknown);
    }
    return true;
}

static bool encode_text(void *context, const char *text, size_t size, struct error *err) {
    const struct encoder *encoder = context;
    return bert_words_split(&encoder->model->words, text, size, encode_word, context, err);
}

static bool encode(const void *state, const struct codec_job *job, struct error *err) {
    struct encoder encoder = {.model = state, .job = job};
    return codec_emit_fragments(job, encode_text, &encoder, err);
}

const struct codec codec_wordpiece = {
    .name = "bert",
    .state_size = sizeof(struct wordpiece),
    .load = load,
    .unload = unload,
    .encode = encode,
    .decode = codec_unmark_spaces,
};
