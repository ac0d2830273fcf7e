#include "engine/convert/vocabulary.h"

#include <string.h>

#include "engine/base/numbers.h"
#include "engine/convert/folder.h"
#include "engine/convert/tokens.h"

#define NO_TOKEN SIZE_MAX

struct vocabulary {
    const struct config *config;
    json_t *files[FILE_COUNT]; /* NULL where absent */
    struct tokens *tokens;
    struct gguf_writer *writer;
};

static const struct special {
    const char *text_key, *id_key, *gguf_key;
} bos = {"bos_token", "bos_token_id", "tokenizer.ggml.bos_token_id"},
  eos = {"eos_token", "eos_token_id", "tokenizer.ggml.eos_token_id"},
  unknown = {"unk_token", "unk_token_id", "tokenizer.ggml.unknown_token_id"},
  padding = {"pad_token", "pad_token_id", "tokenizer.ggml.padding_token_id"};

static bool find_by_text(const struct vocabulary *vocabulary, enum folder_file file,
                         const char *key, size_t *id) {
    const json_t *settings = vocabulary->files[file], *token = json_object_get(settings, key);
    const char *text =
        json_is_object(token) ? folder_text(token, "content") : folder_text(settings, key);
    return tokens_find(vocabulary->tokens, text, id);
}

/* `ids` is one id or a list of them. */
static bool id_at(const struct vocabulary *vocabulary, const json_t *ids, size_t index,
                  size_t *id) {
    const json_t *item = json_is_array(ids) ? json_array_get(ids, index) : index == 0 ? ids : NULL;
    return folder_index(item, vocabulary->config->extents[EXTENT_VOCAB], id);
}

static size_t write_special(const struct vocabulary *vocabulary, const struct special *special) {
    size_t id;
    if (!find_by_text(vocabulary, FILE_TOKENIZER_CONFIG, special->text_key, &id) &&
        !find_by_text(vocabulary, FILE_SPECIAL_TOKENS, special->text_key, &id) &&
        !id_at(vocabulary, json_object_get(vocabulary->config->json, special->id_key), 0, &id) &&
        !id_at(vocabulary,
               json_object_get(vocabulary->files[FILE_GENERATION_CONFIG], special->id_key), 0, &id))
        return NO_TOKEN;
    gguf_writer_add_u32(vocabulary->writer, special->gguf_key, (uint32_t)id);
    return id;
}

/* GGUF has room for two tokens that end generation besides EOS. */
static void write_end_tokens(const struct vocabulary *vocabulary, size_t eos_id,
                             const struct observer *observer) {
    static const char *const keys[] = {"tokenizer.ggml.eot_token_id",
                                       "tokenizer.ggml.eom_token_id"};
    const json_t *ids = folder_member(vocabulary->files[FILE_GENERATION_CONFIG], eos.id_key);
    if (!ids)
        ids = json_object_get(vocabulary->config->json, eos.id_key);
    size_t written[COUNT_OF(keys)] = {NO_TOKEN, NO_TOKEN}, n_written = 0;
    for (size_t i = 0, id; id_at(vocabulary, ids, i, &id); i++) {
        if (id == eos_id || id == written[0] || id == written[1])
            continue;
        if (n_written == COUNT_OF(keys)) {
            observer_notice(observer,
                            "GGUF holds three end tokens, so token %zu and any after it "
                            "in eos_token_id are left out",
                            id);
            return;
        }
        gguf_writer_add_u32(vocabulary->writer, keys[n_written], (uint32_t)id);
        written[n_written++] = id;
    }
}

/* tokenizer_config.json has the last word, as it does for transformers' Llama tokenizers. */
static bool setting_or(const struct vocabulary *vocabulary, const char *key, bool otherwise) {
    const json_t *setting = json_object_get(vocabulary->files[FILE_TOKENIZER_CONFIG], key);
    return json_is_boolean(setting) ? json_is_true(setting) : otherwise;
}

static void write_settings(const struct vocabulary *vocabulary, const struct scheme *scheme,
                           const struct observer *observer) {
    struct gguf_writer *writer = vocabulary->writer;
    const size_t bos_id = write_special(vocabulary, &bos), eos_id = write_special(vocabulary, &eos);
    write_special(vocabulary, &unknown);
    write_special(vocabulary, &padding);
    write_end_tokens(vocabulary, eos_id, observer);
    gguf_writer_add_bool(writer, "tokenizer.ggml.add_bos_token",
                         bos_id != NO_TOKEN &&
                             setting_or(vocabulary, "add_bos_token", scheme->adds_bos));
    gguf_writer_add_bool(writer, "tokenizer.ggml.add_eos_token",
                         eos_id != NO_TOKEN &&
                             setting_or(vocabulary, "add_eos_token", scheme->adds_eos));
    gguf_writer_add_bool(writer, "tokenizer.ggml.add_space_prefix",
                         scheme->is_sentencepiece &&
                             setting_or(vocabulary, "add_prefix_space", scheme->adds_space_prefix));
}

static bool write_tokenizer(struct vocabulary *vocabulary, const struct observer *observer,
                            struct error *err) {
    const json_t *tokenizer = vocabulary->files[FILE_TOKENIZER];
    struct scheme scheme;
    if (!scheme_recognise(tokenizer, &scheme, err))
        return false;
    gguf_writer_add_string(vocabulary->writer, "tokenizer.ggml.model",
                           scheme.is_sentencepiece ? "llama" : "gpt2");
    gguf_writer_add_string(vocabulary->writer, "tokenizer.ggml.pre", scheme.pre_tokenizer);
    vocabulary->tokens =
        tokens_new(tokenizer, vocabulary->files[FILE_TOKENIZER_CONFIG],
                   vocabulary->config->extents[EXTENT_VOCAB], scheme.is_sentencepiece, err);
    if (!vocabulary->tokens || !tokens_write(vocabulary->tokens, vocabulary->writer, err))
        return false;
    write_settings(vocabulary, &scheme, observer);
    return true;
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

static bool write_templates(const struct vocabulary *vocabulary, const char *folder,
                            struct error *err) {
    struct buffer text = {0}, key = {0};
    json_t *templates = json_object();
    bool ok = templates ? folder_read_text(folder, FILE_TEMPLATE, &text, err) : fail_no_memory(err);
    collect_templates(vocabulary->files[FILE_TEMPLATE_JSON], templates);
    collect_templates(vocabulary->files[FILE_TOKENIZER_CONFIG], templates);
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
            gguf_writer_add_string(vocabulary->writer, buffer_text(&key),
                                   json_string_value(template));
    }
    ok = ok && (!key.failed || fail_no_memory(err));
    json_decref(templates);
    buffer_free(&text);
    buffer_free(&key);
    return ok;
}

bool vocabulary_write(const char *folder, const struct config *config, struct gguf_writer *writer,
                      const struct observer *observer, struct error *err) {
    static const enum folder_file wanted[] = {FILE_TOKENIZER, FILE_TOKENIZER_CONFIG,
                                              FILE_SPECIAL_TOKENS, FILE_GENERATION_CONFIG,
                                              FILE_TEMPLATE_JSON};
    struct vocabulary vocabulary = {.config = config, .writer = writer};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(wanted); i++)
        ok = folder_read_json(folder, wanted[i], &vocabulary.files[wanted[i]], err);
    if (ok && !vocabulary.files[FILE_TOKENIZER])
        ok = fail(err, "there is no tokenizer.json. If there is only a tokenizer.model, load the "
                       "tokenizer in transformers and save it, which writes one");
    ok = ok &&
         (write_tokenizer(&vocabulary, observer, err) || fail_within(err, "tokenizer.json")) &&
         write_templates(&vocabulary, folder, err);
    tokens_free(vocabulary.tokens);
    for (size_t i = 0; i < FILE_COUNT; i++)
        json_decref(vocabulary.files[i]);
    return ok;
}
