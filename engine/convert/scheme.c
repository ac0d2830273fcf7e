#include "engine/convert/scheme.h"

#include <string.h>

#include "engine/convert/folder.h"
#include "engine/convert/tokenizer_patterns.h"
#include "engine/gguf/gguf.h"
#include "engine/text/tokenizer/normalizer.h"
#include "engine/text/tokenizer/vocabulary.h"
#include "kernels/numbers.h"

/* What the stages of a tokenizer turn out to do. */
struct findings {
    struct scheme *scheme;
    struct buffer steps;
    bool is_wordpiece, maps_bytes, marks_spaces, cuts_like_bert;
};

typedef bool stage_reader(const json_t *stage, struct findings *found);

static bool is_type(const json_t *stage, const char *type) {
    return folder_text_is(stage, "type", type);
}

static bool read_normalizer(const json_t *stage, struct findings *found) {
    if (found->scheme->bert_normalizer) /* it comes last at run time */
        return false;
    if (is_type(stage, "BertNormalizer")) {
        found->scheme->bert_normalizer = stage;
        return found->is_wordpiece;
    }
    if (is_type(stage, "Prepend") && folder_text_is(stage, "prepend", SPACE_MARK))
        return found->scheme->adds_space_prefix = true;
    if (is_type(stage, "Replace") && folder_text_is(stage, "content", SPACE_MARK) &&
        folder_text_is(json_object_get(stage, "pattern"), "String", " "))
        return found->marks_spaces = true;
    /* Spaces are marked last here, and a compatibility form makes spaces of other characters. */
    const char *form = folder_text(stage, "type"), *earlier = found->scheme->normal_form;
    found->scheme->normal_form = form;
    return normalizer_is_form(form) && (!earlier || strcmp(earlier, form) == 0) &&
           !(found->marks_spaces && strchr(form, 'K'));
}

static bool read_pre_tokenizer(const json_t *stage, struct findings *found) {
    const json_t *prefix_space = json_object_get(stage, "add_prefix_space");
    if (is_type(stage, "Metaspace")) {
        found->marks_spaces = true;
        found->scheme->adds_space_prefix |=
            !json_is_false(prefix_space) && !folder_text_is(stage, "prepend_scheme", "never");
        return folder_text_is(stage, "replacement", SPACE_MARK);
    }
    if (is_type(stage, "ByteLevel")) {
        found->maps_bytes = true;
        if (!json_is_false(json_object_get(stage, "use_regex")))
            buffer_append_text(&found->steps, GPT2_STEP);
        return !json_is_true(prefix_space);
    }
    if (is_type(stage, "BertPreTokenizer"))
        return found->cuts_like_bert = found->is_wordpiece;
    if (is_type(stage, "Punctuation")) {
        buffer_append_text(&found->steps, PUNCTUATION_STEP);
        return folder_text_is(stage, "behavior", "Contiguous");
    }
    if (is_type(stage, "Digits")) {
        const bool singly = json_is_true(json_object_get(stage, "individual_digits"));
        patterns_append_step(&found->steps, singly ? "\\p{N}" : "\\p{N}+");
        return true;
    }
    const json_t *pattern = json_object_get(stage, "pattern");
    /* Gemma's splits at spaces, of which its normalizer has left none. */
    if (is_type(stage, "Split") && found->marks_spaces && folder_text_is(pattern, "String", " "))
        return true;
    patterns_append_step(&found->steps, folder_text(pattern, "Regex"));
    /* Removing all but the matches is the same as isolating them, for patterns that miss nothing.
     */
    const bool is_inverted = json_is_true(json_object_get(stage, "invert"));
    return is_type(stage, "Split") &&
           folder_text_is(stage, "behavior", is_inverted ? "Removed" : "Isolated");
}

static const char *special_piece(const json_t *pieces, size_t index) {
    const json_t *piece = json_object_get(json_array_get(pieces, index), "SpecialToken");
    return piece ? folder_text(piece, "id") : NULL;
}

static bool read_post_processor(const json_t *stage, struct findings *found) {
    struct scheme *scheme = found->scheme;
    if (is_type(stage, "BertProcessing")) {
        scheme->added[SPECIAL_BOS] =
            json_string_value(json_array_get(json_object_get(stage, "cls"), 0));
        scheme->added[SPECIAL_EOS] =
            json_string_value(json_array_get(json_object_get(stage, "sep"), 0));
        return scheme->adds_bos = scheme->adds_eos = true;
    }
    if (!is_type(stage, "TemplateProcessing"))
        return is_type(stage, "ByteLevel");
    const json_t *pieces = json_object_get(stage, "single");
    scheme->added[SPECIAL_BOS] = special_piece(pieces, 0);
    scheme->added[SPECIAL_EOS] = special_piece(pieces, json_array_size(pieces) - 1);
    scheme->adds_bos = scheme->added[SPECIAL_BOS];
    scheme->adds_eos = scheme->added[SPECIAL_EOS];
    return json_array_size(pieces) == 1U + scheme->adds_bos + scheme->adds_eos;
}

static const struct part {
    const char *key, *sequence_key;
    stage_reader *read;
} parts[] = {
    {"normalizer", "normalizers", read_normalizer},
    {"pre_tokenizer", "pretokenizers", read_pre_tokenizer},
    {"post_processor", "processors", read_post_processor},
};

static bool read_stages(const struct part *part, const json_t *stage, struct findings *found,
                        struct error *err) {
    if (!is_type(stage, "Sequence"))
        return !stage || part->read(stage, found) ||
               fail(err, "GGUF has no equivalent of its %s \"%s\" with these settings", part->key,
                    gguf_quote_text(folder_text(stage, "type")).text);
    const json_t *stages = json_object_get(stage, part->sequence_key);
    for (size_t i = 0; i < json_array_size(stages); i++)
        if (!read_stages(part, json_array_get(stages, i), found, err))
            return false;
    return true;
}

static bool conclude_wordpiece(const json_t *model, const struct findings *found,
                               struct error *err) {
    struct scheme *scheme = found->scheme;
    scheme->kind = SCHEME_WORDPIECE;
    if (!found->cuts_like_bert || found->maps_bytes || found->marks_spaces || found->steps.size ||
        scheme->adds_space_prefix || !scheme->adds_bos || !scheme->adds_eos)
        return fail(err, "GGUF's WordPiece is BERT's, so it needs a BertPreTokenizer alone, and a "
                         "token on each side of the text");
    if (!folder_text_is(model, "continuing_subword_prefix", "##") ||
        json_number_value(json_object_get(model, "max_input_chars_per_word")) !=
            WORDPIECE_MAX_CHARACTERS)
        return fail(err,
                    "GGUF's WordPiece needs the continuing_subword_prefix ## and the "
                    "max_input_chars_per_word %d",
                    WORDPIECE_MAX_CHARACTERS);
    const char *unknown = folder_text(model, "unk_token");
    return folder_index(json_object_get(json_object_get(model, "vocab"), unknown), INT32_MAX,
                        &scheme->ids[SPECIAL_UNKNOWN]) ||
           fail(err, "its unk_token \"%s\" is not in model.vocab", gguf_quote_text(unknown).text);
}

static bool conclude_bpe(const json_t *tokenizer, const struct findings *found, struct error *err) {
    struct scheme *scheme = found->scheme;
    if (found->maps_bytes && !found->marks_spaces && !scheme->adds_space_prefix) {
        scheme->kind = SCHEME_BYTE_LEVEL;
        scheme->pre_tokenizer = patterns_name(&found->steps, tokenizer, err);
        return scheme->pre_tokenizer;
    }
    /* Gemma 3's has the same stages, and its files have scores. */
    scheme->kind = SCHEME_SENTENCEPIECE;
    if (!scheme->adds_space_prefix && patterns_has_added_token(tokenizer, "<|turn>")) {
        scheme->kind = SCHEME_GEMMA4;
        scheme->pre_tokenizer = "gemma4";
        scheme->adds_bos = true;
    }
    return (found->marks_spaces && !found->maps_bytes && !found->steps.size &&
            json_is_true(json_object_get(json_object_get(tokenizer, "model"), "byte_fallback"))) ||
           fail(err, "it is neither byte-level BPE nor SentencePiece-style BPE with byte fallback, "
                     "which are the two kinds of BPE that GGUF holds");
}

/* Older files do not name their model's type. */
static bool is_wordpiece(const json_t *model) {
    return folder_member(model, "type") ? is_type(model, "WordPiece")
                                        : folder_member(model, "max_input_chars_per_word") != NULL;
}

bool scheme_recognise(const json_t *tokenizer, struct scheme *scheme, struct error *err) {
    const json_t *model = json_object_get(tokenizer, "model");
    if (folder_member(model, "type") && !is_type(model, "BPE") && !is_wordpiece(model))
        return fail(err, "its model is %s, and only BPE and WordPiece can be converted",
                    gguf_quote_text(folder_text(model, "type")).text);
    *scheme = (struct scheme){.pre_tokenizer = "default",
                              .ids = {NO_TOKEN, NO_TOKEN, NO_TOKEN, NO_TOKEN}};
    struct findings found = {.scheme = scheme, .is_wordpiece = is_wordpiece(model)};
    bool ok = true;
    for (const struct part *part = parts; ok && part < parts + COUNT_OF(parts); part++)
        ok = read_stages(part, folder_member(tokenizer, part->key), &found, err);
    ok = ok && (found.is_wordpiece ? conclude_wordpiece(model, &found, err)
                                   : conclude_bpe(tokenizer, &found, err));
    buffer_free(&found.steps);
    return ok;
}
