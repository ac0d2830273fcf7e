#include "engine/convert/vocabulary.h"

#include <string.h>

#include "engine/convert/added_tokens.h"
#include "engine/convert/tokenizer_json.h"
#include "engine/convert/tokenizer_model.h"
#include "engine/convert/tokenizer_tiktoken.h"
#include "engine/text/tokenizer/bert_words.h"
#include "engine/text/tokenizer/normalizer.h"
#include "engine/text/tokenizer/roles.h"
#include "engine/text/tokenizer/special.h"
#include "kernels/numbers.h"

struct sources {
    const struct config *config;
    json_t *files[FILE_COUNT]; /* NULL where absent */
    struct scheme scheme;
    struct tokens *tokens;
    struct gguf_writer *writer;
    const struct observer *observer;
};

static const struct {
    const char *text_key, *id_key, *gguf_key;
} specials[SPECIAL_COUNT] = {
    [SPECIAL_BOS] = {"bos_token", "bos_token_id", TOKENIZER_KEY("bos_token_id")},
    [SPECIAL_EOS] = {"eos_token", "eos_token_id", TOKENIZER_KEY("eos_token_id")},
    [SPECIAL_UNKNOWN] = {"unk_token", "unk_token_id", TOKENIZER_KEY("unknown_token_id")},
    [SPECIAL_PADDING] = {"pad_token", "pad_token_id", TOKENIZER_KEY("padding_token_id")},
};

static bool find_by_text(const struct sources *sources, enum folder_file file, const char *key,
                         size_t *id) {
    const json_t *settings = sources->files[file], *token = json_object_get(settings, key);
    const char *text =
        json_is_object(token) ? folder_text(token, "content") : folder_text(settings, key);
    return tokens_find(sources->tokens, text, id);
}

/* `ids` is one id or a list of them. */
static bool id_at(const struct sources *sources, const json_t *ids, size_t index, size_t *id) {
    const json_t *item = json_is_array(ids) ? json_array_get(ids, index) : index == 0 ? ids : NULL;
    return folder_index(item, sources->config->n_vocab, id);
}

static size_t find_special(const struct sources *sources, enum special special) {
    const char *text_key = specials[special].text_key, *id_key = specials[special].id_key;
    size_t id;
    if (find_by_text(sources, FILE_TOKENIZER_CONFIG, text_key, &id) ||
        find_by_text(sources, FILE_SPECIAL_TOKENS, text_key, &id) ||
        id_at(sources, json_object_get(sources->config->json, id_key), 0, &id) ||
        id_at(sources, json_object_get(sources->files[FILE_GENERATION_CONFIG], id_key), 0, &id))
        return id;
    id = sources->scheme.ids[special];
    return id < tokens_count(sources->tokens) ? id : NO_TOKEN;
}

/* GGUF can add only its BOS and EOS to a text, so a token that is to be added takes that role. */
static size_t write_special(const struct sources *sources, enum special special, bool is_added) {
    const char *added = sources->scheme.added[special];
    size_t id;
    if (!is_added || !added || !tokens_find(sources->tokens, added, &id))
        id = find_special(sources, special);
    if (id != NO_TOKEN)
        gguf_writer_add_u32(sources->writer, specials[special].gguf_key, (uint32_t)id);
    return id;
}

static void add_distinct(int32_t ids[MAX_END_IDS], size_t *count, size_t id) {
    for (size_t i = 0; i < *count; i++)
        if ((size_t)ids[i] == id)
            return;
    if (id != NO_TOKEN && *count < MAX_END_IDS)
        ids[(*count)++] = (int32_t)id;
}

/* llama.cpp reads two tokens that end generation besides EOS. If there are more, a list has all. */
static void write_end_tokens(const struct sources *sources, size_t eos_id) {
    static const char *const keys[] = {TOKENIZER_KEY("eot_token_id"),
                                       TOKENIZER_KEY("eom_token_id")};
    const char *id_key = specials[SPECIAL_EOS].id_key;
    const json_t *listed = folder_member(sources->files[FILE_GENERATION_CONFIG], id_key);
    if (!listed)
        listed = json_object_get(sources->config->json, id_key);
    int32_t ids[MAX_END_IDS];
    size_t count = 0;
    add_distinct(ids, &count, eos_id);
    add_distinct(ids, &count, find_special(sources, SPECIAL_EOS));
    for (size_t i = 0, id; id_at(sources, listed, i, &id); i++)
        add_distinct(ids, &count, id);
    for (size_t i = 0; i < COUNT_OF(keys) && i + 1 < count; i++)
        gguf_writer_add_u32(sources->writer, keys[i], (uint32_t)ids[i + 1]);
    if (count > 1 + COUNT_OF(keys))
        gguf_writer_add_array(sources->writer, END_IDS_KEY, GGUF_I32, ids, count);
}

/* tokenizer_config.json has the last word, as it does for transformers' Llama tokenizers. */
static bool setting_or(const struct sources *sources, const char *key, bool otherwise) {
    const json_t *setting = json_object_get(sources->files[FILE_TOKENIZER_CONFIG], key);
    return json_is_boolean(setting) ? json_is_true(setting) : otherwise;
}

static void write_bert_settings(const struct sources *sources, size_t separator_id) {
    const json_t *normalizer = sources->scheme.bert_normalizer;
    const json_t *strips = folder_member(normalizer, "strip_accents");
    struct gguf_writer *writer = sources->writer;
    const bool lowers = setting_or(sources, "do_lower_case",
                                   json_is_true(json_object_get(normalizer, "lowercase")));
    const bool splits_cjk = json_is_true(json_object_get(normalizer, "handle_chinese_chars"));
    gguf_writer_add_bool(writer, LOWERCASE_KEY, lowers);
    gguf_writer_add_bool(
        writer, STRIP_ACCENTS_KEY,
        setting_or(sources, "strip_accents", strips ? json_is_true(strips) : lowers));
    gguf_writer_add_bool(writer, CLEAN_TEXT_KEY,
                         json_is_true(json_object_get(normalizer, "clean_text")));
    gguf_writer_add_bool(writer, SPLIT_CJK_KEY,
                         setting_or(sources, "tokenize_chinese_chars", splits_cjk));
    if (separator_id != NO_TOKEN)
        gguf_writer_add_u32(writer, SEPARATOR_ID_KEY, (uint32_t)separator_id);
}

static void write_settings(const struct sources *sources) {
    static const char *const models[] = {[SCHEME_BYTE_LEVEL] = "gpt2",
                                         [SCHEME_SENTENCEPIECE] = "llama",
                                         [SCHEME_GEMMA4] = "gemma4",
                                         [SCHEME_WORDPIECE] = "bert"};
    const struct scheme *scheme = &sources->scheme;
    struct gguf_writer *writer = sources->writer;
    const bool adds_bos = setting_or(sources, "add_bos_token", scheme->adds_bos);
    const bool adds_eos = setting_or(sources, "add_eos_token", scheme->adds_eos);
    gguf_writer_add_string(writer, TOKENIZER_KEY("model"), models[scheme->kind]);
    gguf_writer_add_string(writer, TOKENIZER_KEY("pre"), scheme->pre_tokenizer);
    gguf_writer_add_string(writer, NORMALIZER_KEY,
                           scheme->normal_form ? scheme->normal_form : NO_NORMALIZER);
    const size_t bos_id = write_special(sources, SPECIAL_BOS, adds_bos);
    const size_t eos_id = write_special(sources, SPECIAL_EOS, adds_eos);
    write_special(sources, SPECIAL_UNKNOWN, false);
    write_special(sources, SPECIAL_PADDING, false);
    write_end_tokens(sources, eos_id);
    gguf_writer_add_bool(writer, TOKENIZER_KEY("add_bos_token"), adds_bos && bos_id != NO_TOKEN);
    gguf_writer_add_bool(writer, TOKENIZER_KEY("add_eos_token"), adds_eos && eos_id != NO_TOKEN);
    gguf_writer_add_bool(writer, TOKENIZER_KEY("add_space_prefix"),
                         scheme->kind == SCHEME_SENTENCEPIECE &&
                             setting_or(sources, "add_prefix_space", scheme->adds_space_prefix));
    if (scheme->kind == SCHEME_WORDPIECE)
        write_bert_settings(sources, eos_id);
}

/* llama.cpp does not load a model that is named like Phi-3 and lacks one of Phi-3's tokens. */
static void write_name(const struct sources *sources, const char *name) {
    static const char *const needed[] = {"<unk>", "<s>", "</s>", "<|endoftext|>"};
    const bool is_phi3 = specials_is_phi3_name((struct gguf_string){name, strlen(name)});
    for (size_t i = 0, id; is_phi3 && i < COUNT_OF(needed); i++)
        if (!tokens_find(sources->tokens, needed[i], &id)) {
            observer_notice(sources->observer,
                            "the model's name is left out, since llama.cpp would take it for "
                            "Phi-3's and miss the token %s",
                            needed[i]);
            return;
        }
    gguf_writer_add_string(sources->writer, "general.name", name);
}

static bool read_tokenizer(struct sources *sources, struct folder folder, struct error *err) {
    const json_t *tokenizer = sources->files[FILE_TOKENIZER];
    struct scheme *scheme = &sources->scheme;
    if (tokenizer)
        return (scheme_recognise(tokenizer, scheme, err) &&
                tokenizer_json_read(tokenizer, scheme, sources->tokens, sources->writer, err)) ||
               fail_within(err, "tokenizer.json");
    struct mapping file;
    bool exists;
    bool ok = folder_map(folder, FILE_TOKENIZER_MODEL, &file, &exists, err);
    if (ok && exists)
        ok = tokenizer_model_read(file, scheme, sources->tokens, err) ||
             fail_within(err, "tokenizer.model");
    else if (ok)
        ok = folder_map(folder, FILE_TIKTOKEN, &file, &exists, err) &&
             (exists ||
              fail(err, "there is no tokenizer.json and no tokenizer.model or tiktoken.model; copy "
                        "the model's tokenizer files into the folder")) &&
             (tokenizer_tiktoken_read(file, sources->files[FILE_TOKENIZER_CONFIG], scheme,
                                      sources->tokens, sources->writer, err) ||
              fail_within(err, "tiktoken.model"));
    mapping_close(&file);
    return ok;
}

static bool write_tokenizer(struct sources *sources, struct folder folder, const char *name,
                            struct error *err) {
    sources->tokens = tokens_new(sources->config->n_vocab, err);
    if (!sources->tokens || !read_tokenizer(sources, folder, err))
        return false;
    const struct scheme *scheme = &sources->scheme;
    if (!added_tokens_read(sources->files, scheme_has_byte_fallback(scheme), sources->tokens,
                           sources->observer, err))
        return false;
    if (name)
        write_name(sources, name);
    write_settings(sources);
    return tokens_write(sources->tokens, scheme->kind == SCHEME_SENTENCEPIECE, sources->writer,
                        err);
}

/* Sets templates[name] from a "chat_template", which is one text or a list of named ones. */
static void collect_templates(const json_t *file, json_t *templates) {
    json_t *found = json_object_get(file, "chat_template");
    if (json_is_string(found))
        json_object_set(templates, "default", found);
    for (size_t i = 0; i < json_array_size(found); i++) {
        const json_t *entry = json_array_get(found, i);
        json_object_set(templates, folder_text(entry, "name"), json_object_get(entry, "template"));
    }
}

static bool write_templates(const struct sources *sources, struct folder folder,
                            struct error *err) {
    struct buffer text = {0}, key = {0};
    json_t *templates = json_object();
    bool ok = templates ? folder_read_text(folder, FILE_TEMPLATE, &text, err) : fail_no_memory(err);
    collect_templates(sources->files[FILE_TEMPLATE_JSON], templates);
    collect_templates(sources->files[FILE_TOKENIZER_CONFIG], templates);
    if (ok && text.size)
        ok = json_object_set_new(templates, "default", json_string_nocheck(text.data)) == 0 ||
             fail_no_memory(err);
    const char *name;
    const json_t *template;
    json_object_foreach(templates, name, template) {
        buffer_truncate(&key, 0);
        buffer_append_text(&key, "tokenizer.chat_template");
        if (strcmp(name, "default") != 0)
            buffer_printf(&key, ".%s", name);
        if (json_string_length(template) && key.size <= GGUF_MAX_KEY_BYTES)
            gguf_writer_add_string(sources->writer, buffer_text(&key), json_string_value(template));
    }
    ok = ok && (!key.failed || fail_no_memory(err));
    json_decref(templates);
    buffer_free(&text);
    buffer_free(&key);
    return ok;
}

bool vocabulary_write(struct folder folder, const char *name, const struct config *config,
                      struct gguf_writer *writer, const struct observer *observer,
                      struct error *err) {
    static const enum folder_file wanted[] = {FILE_TOKENIZER,         FILE_TOKENIZER_CONFIG,
                                              FILE_ADDED_TOKENS,      FILE_SPECIAL_TOKENS,
                                              FILE_GENERATION_CONFIG, FILE_TEMPLATE_JSON};
    struct sources sources = {.config = config, .writer = writer, .observer = observer};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(wanted); i++)
        ok = folder_read_json(folder, wanted[i], &sources.files[wanted[i]], err);
    ok = ok && write_tokenizer(&sources, folder, name, err) &&
         write_templates(&sources, folder, err);
    tokens_free(sources.tokens);
    for (size_t i = 0; i < FILE_COUNT; i++)
        json_decref(sources.files[i]);
    return ok;
}
