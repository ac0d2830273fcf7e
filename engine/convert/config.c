#include "engine/convert/config.h"

#include <float.h>
#include <stdio.h>

#include "engine/base/numbers.h"
#include "engine/convert/folder.h"

enum { MAX_SIZE = 1 << 30 };

bool config_get_number(const json_t *object, const char *key, double *out, struct error *err) {
    const json_t *value = folder_member(object, key);
    if (!value)
        return *out != 0 || fail(err, "%s is missing", key);
    *out = json_number_value(value);
    return (*out >= FLT_MIN && *out <= FLT_MAX) ||
           fail(err, "%s should be a positive number, without quotes", key);
}

bool config_get_size(const json_t *object, const char *key, size_t *out, struct error *err) {
    double number = (double)*out;
    if (!config_get_number(object, key, &number, err))
        return false;
    const json_t *value = folder_member(object, key);
    return !value || folder_index(value, MAX_SIZE + 1, out) ||
           fail(err, "%s should be a whole number up to %d", key, MAX_SIZE);
}

static bool check_features(const json_t *json, struct error *err) {
    if (folder_member(json, "quantization_config"))
        return fail(err, "these weights are already quantised (it has a quantization_config); "
                         "convert the original F32, F16 or BF16 model");
    if (folder_member(json, "hidden_act") && !folder_text_is(json, "hidden_act", "silu") &&
        !folder_text_is(json, "hidden_act", "swish"))
        return fail(err, "hidden_act is \"%s\", and only \"silu\" is supported",
                    gguf_quote_text(folder_text(json, "hidden_act")).text);
    return true;
}

static bool read_heads(struct config *config, struct error *err) {
    if (!config_get_size(config->json, "num_attention_heads", &config->n_heads, err))
        return false;
    config->n_kv_heads = config->n_heads;
    config->head_size = config->extents[EXTENT_WIDTH] / config->n_heads;
    if (!config_get_size(config->json, "num_key_value_heads", &config->n_kv_heads, err) ||
        !config_get_size(config->json, "head_dim", &config->head_size, err))
        return false;
    if (config->n_heads % config->n_kv_heads != 0)
        return fail(err, "num_attention_heads (%zu) is not a multiple of num_key_value_heads (%zu)",
                    config->n_heads, config->n_kv_heads);
    if (config->head_size % 2 != 0 || config->head_size > CONFIG_MAX_HEAD_SIZE)
        return fail(err, "the head size is %zu, but must be even and at most %d", config->head_size,
                    CONFIG_MAX_HEAD_SIZE);
    config->extents[EXTENT_QUERIES] = config->n_heads * config->head_size;
    config->extents[EXTENT_KEYS] = config->n_kv_heads * config->head_size;
    return true;
}

static bool read_settings(struct config *config, struct error *err) {
    const json_t *json = config->json;
    config->family = family_find(json, err);
    config->extents[EXTENT_NONE] = 1;
    config->context = 2048; /* these two as in transformers */
    config->norm_epsilon = 1e-6;
    if (!json_is_false(json_object_get(json, "use_sliding_window")))
        folder_index(json_object_get(json, "sliding_window"), MAX_SIZE, &config->sliding_window);
    return config->family && check_features(json, err) &&
           config_get_size(json, "num_hidden_layers", &config->n_layers, err) &&
           config_get_size(json, "hidden_size", &config->extents[EXTENT_WIDTH], err) &&
           config_get_size(json, "intermediate_size", &config->extents[EXTENT_FFN], err) &&
           config_get_size(json, "vocab_size", &config->extents[EXTENT_VOCAB], err) &&
           config_get_size(json, "max_position_embeddings", &config->context, err) &&
           config_get_number(json, "rms_norm_eps", &config->norm_epsilon, err) &&
           read_heads(config, err) && config_read_rope(config, err);
}

bool config_read(struct config *config, const char *folder, struct error *err) {
    *config = (struct config){0};
    if (!folder_read_json(folder, FILE_CONFIG, &config->json, err))
        return false;
    if (!config->json)
        return fail(err, "there is no config.json; name the folder of a Hugging Face model");
    return read_settings(config, err) || fail_within(err, "config.json");
}

void config_free(struct config *config) {
    json_decref(config->json);
}

struct key {
    char text[96];
};

static struct key key_of(const struct config *config, const char *name) {
    struct key key;
    snprintf(key.text, sizeof key.text, "%s.%s", config->family->architecture, name);
    return key;
}

void config_write(const struct config *config, struct gguf_writer *writer) {
    const struct rope_settings *rope = &config->rope;
    const struct {
        const char *name;
        enum gguf_type type;
        double value; /* 0 is left out */
    } rows[] = {
        {"block_count", GGUF_U32, (double)config->n_layers},
        {"context_length", GGUF_U32, (double)config->context},
        {"embedding_length", GGUF_U32, (double)config->extents[EXTENT_WIDTH]},
        {"feed_forward_length", GGUF_U32, (double)config->extents[EXTENT_FFN]},
        {"vocab_size", GGUF_U32, (double)config->extents[EXTENT_VOCAB]},
        {"attention.head_count", GGUF_U32, (double)config->n_heads},
        {"attention.head_count_kv", GGUF_U32, (double)config->n_kv_heads},
        {"attention.key_length", GGUF_U32, (double)config->head_size},
        {"attention.value_length", GGUF_U32, (double)config->head_size},
        {"attention.layer_norm_rms_epsilon", GGUF_F32, config->norm_epsilon},
        {"rope.dimension_count", GGUF_U32, (double)config->head_size},
        {"rope.freq_base", GGUF_F32, rope->base},
        {"rope.scaling.factor", GGUF_F32, rope->factor},
        {"rope.scaling.original_context_length", GGUF_U32, (double)rope->original_context},
        {"rope.scaling.attn_factor", GGUF_F32, rope->attention_factor},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const struct key key = key_of(config, rows[i].name);
        if (rows[i].value == 0)
            continue;
        if (rows[i].type == GGUF_U32)
            gguf_writer_add_u32(writer, key.text, (uint32_t)rows[i].value);
        else
            gguf_writer_add_f32(writer, key.text, (float)rows[i].value);
    }
    if (rope->scaling)
        gguf_writer_add_string(writer, key_of(config, "rope.scaling.type").text, rope->scaling);
}
