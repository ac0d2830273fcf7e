#include "engine/convert/scheme.h"

#include <string.h>

#include "engine/convert/folder.h"
#include "engine/gguf/gguf.h"
#include "engine/text/tokenizer/normalizer.h"
#include "kernels/numbers.h"

/* A pre-tokenizer is described by its steps' patterns, each ended by a line break. */
#define GPT2_STEP "ByteLevel\n"
#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+\n"
#define WORDS(digits) \
    CONTRACTIONS "|" LEAD "\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" SPACES
#define CASED_WORDS(ending, digits)                                                \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits \
               "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" SPACES

static const struct {
    const char *name, *steps;
} pre_tokenizers[] = {
    {"gpt-2", GPT2_STEP},
    {"smollm", "\\p{N}\n" GPT2_STEP},
    {"llama-bpe", WORDS("\\p{N}{1,3}")},
    {"qwen2", WORDS("\\p{N}")},
    {"qwen35",
     CONTRACTIONS "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES},
    {"tekken", CASED_WORDS("", "\\p{N}")},
    {"gpt-4o", CASED_WORDS(CONTRACTIONS "?", "\\p{N}{1,3}")},
    {"deepseek-v3",
     "\\p{N}{1,3}\n[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+\n"
     "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|"
     "[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES},
};

/* What the stages of a tokenizer turn out to do. */
struct findings {
    struct scheme *scheme;
    struct buffer steps;
    bool maps_bytes, marks_spaces;
};

typedef bool stage_reader(const json_t *stage, struct findings *found);

static bool is_type(const json_t *stage, const char *type) {
    return folder_text_is(stage, "type", type);
}

static bool read_normalizer(const json_t *stage, struct findings *found) {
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

static void append_pattern(struct buffer *steps, const char *pattern) {
    for (; *pattern; pattern++)
        if (*pattern == '\r' || *pattern == '\n')
            buffer_append_text(steps, *pattern == '\r' ? "\\r" : "\\n");
        else
            buffer_append(steps, pattern, 1);
    buffer_append_text(steps, "\n");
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
    if (is_type(stage, "Digits")) {
        const bool singly = json_is_true(json_object_get(stage, "individual_digits"));
        append_pattern(&found->steps, singly ? "\\p{N}" : "\\p{N}+");
        return true;
    }
    const json_t *pattern = json_object_get(stage, "pattern");
    /* Gemma's splits at spaces, of which its normalizer has left none. */
    if (is_type(stage, "Split") && found->marks_spaces && folder_text_is(pattern, "String", " "))
        return true;
    append_pattern(&found->steps, folder_text(pattern, "Regex"));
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
    if (!is_type(stage, "TemplateProcessing"))
        return is_type(stage, "ByteLevel");
    struct scheme *scheme = found->scheme;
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

static bool name_pre_tokenizer(const json_t *model, const struct findings *found,
                               struct error *err) {
    const char *steps = buffer_text(&found->steps);
    for (size_t i = 0; i < COUNT_OF(pre_tokenizers); i++)
        if (strcmp(steps, pre_tokenizers[i].steps) == 0) {
            /* It has the same pattern, but never takes a word whole. */
            const bool is_dbrx = strcmp(pre_tokenizers[i].name, "llama-bpe") == 0 &&
                                 !json_is_true(json_object_get(model, "ignore_merges"));
            found->scheme->pre_tokenizer = is_dbrx ? "dbrx" : pre_tokenizers[i].name;
            return true;
        }
    error_set(err, "its pre-tokenizer (%s) is unknown; the supported ones are",
              gguf_quote((struct gguf_string){steps, found->steps.size - (*steps != '\0')}).text);
    for (size_t i = 0; i < COUNT_OF(pre_tokenizers); i++)
        error_set(err, "%s%s %s", err->message, i ? "," : "", pre_tokenizers[i].name);
    return false;
}

static bool conclude(const json_t *model, const struct findings *found, struct error *err) {
    if (found->maps_bytes && !found->marks_spaces && !found->scheme->adds_space_prefix)
        return name_pre_tokenizer(model, found, err);
    found->scheme->is_sentencepiece = true;
    found->scheme->pre_tokenizer = "default";
    return (found->marks_spaces && !found->maps_bytes && !found->steps.size &&
            json_is_true(json_object_get(model, "byte_fallback"))) ||
           fail(err, "it is neither byte-level BPE nor SentencePiece-style BPE with byte fallback, "
                     "which are the two kinds that GGUF holds");
}

bool scheme_recognise(const json_t *tokenizer, struct scheme *scheme, struct error *err) {
    const json_t *model = json_object_get(tokenizer, "model");
    if (folder_member(model, "type") && !is_type(model, "BPE"))
        return fail(err, "its model is %s, and only BPE can be converted",
                    gguf_quote_text(folder_text(model, "type")).text);
    *scheme = (struct scheme){.ids = {NO_TOKEN, NO_TOKEN, NO_TOKEN, NO_TOKEN}};
    struct findings found = {.scheme = scheme};
    bool ok = true;
    for (const struct part *part = parts; ok && part < parts + COUNT_OF(parts); part++)
        ok = read_stages(part, folder_member(tokenizer, part->key), &found, err);
    ok = ok && conclude(model, &found, err);
    buffer_free(&found.steps);
    return ok;
}
