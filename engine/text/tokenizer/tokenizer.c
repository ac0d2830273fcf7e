#include "engine/text/tokenizer/tokenizer.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/units.h"
#include "engine/text/tokenizer/codec.h"
#include "engine/text/tokenizer/markers.h"
#include "engine/text/tokenizer/normalizer.h"
#include "engine/text/tokenizer/roles.h"
#include "kernels/numbers.h"

/* A byte can grow to six as it is repaired and respelled, and offsets have 32 bits. */
enum { MAX_TEXT_BYTES = 512 << 20 };

static const struct codec *const codecs[] = {&codec_sentencepiece, &codec_bpe, &codec_gemma4,
                                             &codec_wordpiece, NULL};

struct tokenizer {
    struct vocabulary vocabulary;
    struct roles roles;
    struct specials specials;
    struct normalizer normalizer;
    const struct codec *codec;
    void *codec_state;
    bool add_bos;
    int32_t closing; /* what is added after a text, or TOKEN_NONE */
};

static bool choose_codec(struct tokenizer *tokenizer, const struct gguf *file, struct error *err) {
    struct gguf_string name = {0};
    if (!gguf_get_string(file, TOKENIZER_KEY("model"), &name, err))
        return false;
    if (!name.data)
        return fail(err, "it has no tokenizer (%s is missing); is it an adapter or a projector?",
                    TOKENIZER_KEY("model"));
    for (size_t i = 0; codecs[i]; i++) {
        if (gguf_string_is(name, codecs[i]->name)) {
            tokenizer->codec = codecs[i];
            tokenizer->codec_state = calloc(1, codecs[i]->state_size);
            return tokenizer->codec_state || fail_no_memory(err);
        }
    }
    error_set(err, "the tokenizer \"%s\" is not supported; these are:", gguf_quote(name).text);
    for (size_t i = 0; codecs[i]; i++)
        error_set(err, "%s%s %s", err->message, i ? "," : "", codecs[i]->name);
    return false;
}

bool tokenizer_reserve_markers(struct tokenizer *tokenizer, const struct buffer *template,
                               struct error *err) {
    const struct gguf_string source = {.data = buffer_text(template), .size = template->size};
    return markers_reserve_in_template(&tokenizer->vocabulary, &tokenizer->specials, source, err);
}

static bool find_special_tokens(struct tokenizer *tokenizer, const struct gguf *file,
                                struct error *err) {
    struct vocabulary *vocabulary = &tokenizer->vocabulary;
    struct buffer templates = {0};
    markers_append_templates(file, &templates);
    bool ok = (!templates.failed || fail_no_memory(err)) &&
              roles_assign(&tokenizer->roles, vocabulary, file, buffer_text(&templates), err);
    if (ok)
        markers_reserve_by_spelling(vocabulary);
    ok = ok && specials_build(&tokenizer->specials, vocabulary, file, err) &&
         tokenizer_reserve_markers(tokenizer, &templates, err);
    buffer_free(&templates);
    return ok;
}

static bool choose_added_tokens(struct tokenizer *tokenizer, const struct gguf *file,
                                const struct codec_defaults *defaults, struct error *err) {
    bool add_bos = defaults->add_bos, add_eos = false;
    if (!gguf_get_bool(file, TOKENIZER_KEY("add_bos_token"), &add_bos, err) ||
        !gguf_get_bool(file, TOKENIZER_KEY("add_eos_token"), &add_eos, err))
        return false;
    tokenizer->add_bos = add_bos || defaults->needs_bos;
    tokenizer->closing = add_eos ? tokenizer->roles.eos : TOKEN_NONE;
    if (defaults->needs_separator)
        tokenizer->closing = tokenizer->roles.separator;
    return true;
}

static bool load(struct tokenizer *tokenizer, const struct gguf *file, struct error *err) {
    struct vocabulary *vocabulary = &tokenizer->vocabulary;
    struct codec_defaults defaults;
    if (!choose_codec(tokenizer, file, err) || !vocabulary_load(vocabulary, file, err) ||
        !tokenizer->codec->load(tokenizer->codec_state, vocabulary, file, &defaults, err))
        return false;
    struct roles *roles = &tokenizer->roles;
    *roles = (struct roles){.bos = defaults.bos,
                            .eos = defaults.eos,
                            .separator = defaults.needs_separator ? defaults.eos : TOKEN_NONE};
    return find_special_tokens(tokenizer, file, err) &&
           normalizer_load(&tokenizer->normalizer, file, defaults.normal_form, defaults.folds_text,
                           err) &&
           choose_added_tokens(tokenizer, file, &defaults, err);
}

struct tokenizer *tokenizer_new(const struct gguf *file, struct error *err) {
    struct tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (tokenizer ? load(tokenizer, file, err) : fail_no_memory(err))
        return tokenizer;
    error_prefix(err, "%s", gguf_path(file));
    tokenizer_free(tokenizer);
    return NULL;
}

void tokenizer_free(struct tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    if (tokenizer->codec_state)
        tokenizer->codec->unload(tokenizer->codec_state);
    free(tokenizer->codec_state);
    specials_free(&tokenizer->specials);
    roles_free(&tokenizer->roles);
    vocabulary_free(&tokenizer->vocabulary);
    free(tokenizer);
}

static bool check_size(size_t size, struct error *err) {
    return size <= MAX_TEXT_BYTES ||
           fail(err, "the text is %s, but at most %s can be tokenized at once",
                units_size(size).text, units_size(MAX_TEXT_BYTES).text);
}

/* Moves the fragments to their normal form in `out`. Special tokens have been cut out, so no mark
 * can combine with one, and normalising cannot make one. */
static bool normalize(const struct normalizer *normalizer, const char *text,
                      struct buffer *fragments, struct buffer *out, struct error *err) {
    for (size_t i = 0; i < BUFFER_COUNT(fragments, struct fragment); i++) {
        struct fragment *fragment = &BUFFER_ITEMS(fragments, struct fragment)[i];
        const size_t start = out->size;
        if (fragment->id == TOKEN_NONE)
            normalizer_append(normalizer, text + fragment->start, fragment->end - fragment->start,
                              out);
        fragment->start = (uint32_t)start;
        fragment->end = (uint32_t)out->size;
    }
    return (!out->failed || fail_no_memory(err)) && check_size(out->size, err);
}

static bool encode_text(const struct tokenizer *tokenizer, const struct tokenizer_input *input,
                        struct buffer *ids, struct error *err) {
    const struct normalizer *normalizer = &tokenizer->normalizer;
    struct buffer fragments = {0}, normal = {0};
    specials_split(&tokenizer->specials, input, &fragments);
    bool ok = (!fragments.failed || fail_no_memory(err)) &&
              (!normalizer->form || normalize(normalizer, input->text, &fragments, &normal, err));
    const struct codec_job job = {
        .text = normalizer->form ? buffer_text(&normal) : input->text,
        .fragments = BUFFER_ITEMS(&fragments, struct fragment),
        .n_fragments = BUFFER_COUNT(&fragments, struct fragment),
        .avoid_reserved = input->is_user_text != NULL,
        .ids = ids,
    };
    ok = ok && tokenizer->codec->encode(tokenizer->codec_state, &job, err);
    buffer_free(&fragments);
    buffer_free(&normal);
    return ok;
}

bool tokenizer_encode(const struct tokenizer *tokenizer, const struct tokenizer_input *input,
                      struct buffer *ids, struct error *err) {
    if (!check_size(input->size, err))
        return false;
    if (input->add_special && tokenizer_adds_bos(tokenizer))
        BUFFER_PUSH(ids, int32_t, tokenizer->roles.bos);
    if (!encode_text(tokenizer, input, ids, err))
        return false;
    if (input->add_special && tokenizer->closing != TOKEN_NONE)
        BUFFER_PUSH(ids, int32_t, tokenizer->closing);
    return !ids->failed || fail_no_memory(err);
}

bool tokenizer_encode_prompt(const struct tokenizer *tokenizer, const char *text, size_t size,
                             struct buffer *ids, struct error *err) {
    const struct tokenizer_input input = {text, size, .add_special = true, .parse_special = true};
    if (!tokenizer_encode(tokenizer, &input, ids, err))
        return false;
    int32_t *items = BUFFER_ITEMS(ids, int32_t);
    if (tokenizer_adds_bos(tokenizer) && BUFFER_COUNT(ids, int32_t) > 1 && items[1] == items[0]) {
        memmove(items, items + 1, ids->size - sizeof *items);
        buffer_truncate(ids, ids->size - sizeof *items);
    }
    return true;
}

void tokenizer_decode(const struct tokenizer *tokenizer, int32_t id, bool show_control,
                      struct buffer *text) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    if (id < 0 || (size_t)id >= vocabulary->size)
        return;
    const enum token_type type = vocabulary->types[id];
    if (type == TOKEN_NORMAL)
        tokenizer->codec->decode(vocabulary->texts[id], text);
    else if (type == TOKEN_BYTE)
        BUFFER_PUSH(text, uint8_t, (uint8_t)vocabulary_byte(vocabulary, id));
    else if (token_is_special(type) && (show_control || !token_is_control(type)))
        buffer_append(text, vocabulary->texts[id].data, vocabulary->texts[id].size);
}

size_t tokenizer_size(const struct tokenizer *tokenizer) {
    return tokenizer->vocabulary.size;
}

size_t tokenizer_longest_token(const struct tokenizer *tokenizer) {
    size_t longest = 0;
    for (size_t id = 0; id < tokenizer->vocabulary.size; id++)
        longest = max_size(longest, tokenizer->vocabulary.texts[id].size);
    return longest;
}

int32_t tokenizer_bos(const struct tokenizer *tokenizer) {
    return tokenizer->roles.bos;
}

int32_t tokenizer_eos(const struct tokenizer *tokenizer) {
    return tokenizer->roles.eos;
}

int32_t tokenizer_fill_id(const struct tokenizer *tokenizer, enum fill_role role) {
    return tokenizer->roles.fill_ids[role];
}

int32_t tokenizer_separator(const struct tokenizer *tokenizer) {
    return tokenizer->roles.separator;
}

bool tokenizer_adds_bos(const struct tokenizer *tokenizer) {
    return tokenizer->add_bos && tokenizer->roles.bos != TOKEN_NONE;
}

const int32_t *tokenizer_end_ids(const struct tokenizer *tokenizer, size_t *n_ids) {
    *n_ids = BUFFER_COUNT(&tokenizer->roles.end_ids, int32_t);
    return BUFFER_ITEMS(&tokenizer->roles.end_ids, int32_t);
}
