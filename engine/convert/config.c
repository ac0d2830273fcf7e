#include "engine/convert/config.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "engine/gguf/gguf.h"

enum { USUAL_FP8_TILE = 128 };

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
    return !value || folder_index(value, CONFIG_MAX_SIZE + 1, out) ||
           fail(err, "%s should be a whole number up to %d", key, CONFIG_MAX_SIZE);
}

bool config_get_count(const json_t *object, const char *key, size_t *out, struct error *err) {
    const json_t *value = folder_member(object, key);
    return !value || folder_index(value, CONFIG_MAX_SIZE + 1, out) ||
           fail(err, "%s should be a whole number from 0 to %d", key, CONFIG_MAX_SIZE);
}

bool config_get_flag(const json_t *object, const char *key, bool *out, struct error *err) {
    const json_t *value = folder_member(object, key);
    if (!value)
        return true;
    *out = json_is_true(value);
    return json_is_boolean(value) || fail(err, "%s should be true or false", key);
}

bool config_get_kinds(const struct config *config, const char *key, const char *const *names,
                      uint8_t *out, struct error *err) {
    const json_t *list = folder_member(config->json, key);
    if (list && json_array_size(list) < config->n_layers)
        return fail(err, "%s should list %zu layers", key, config->n_layers);
    for (size_t layer = 0; list && layer < config->n_layers; layer++) {
        const char *text = json_string_value(json_array_get(list, layer));
        uint8_t kind = 0;
        while (text && names[kind] && strcmp(text, names[kind]) != 0)
            kind++;
        if (!text || !names[kind])
            return fail(err, "%s has an unknown entry for layer %zu; %s and %s would do", key,
                        layer, names[0], names[1]);
        out[layer] = kind;
    }
    return true;
}

/* A multimodal model nests its text model's settings, and keeps some, such as end tokens, outside.
 */
static bool take_text_config(struct config *config, struct error *err) {
    json_t *outer = config->json, *text = json_object_get(outer, "text_config");
    config->is_multimodal = json_is_object(text);
    if (!config->is_multimodal)
        return true;
    config->json = json_incref(text);
    json_object_del(outer, "text_config");
    const bool ok = json_object_update_missing(text, outer) == 0;
    json_decref(outer);
    return ok || fail_no_memory(err);
}

static bool check_accepted(const struct config *config, const char *key, const json_t *choices,
                           struct error *err) {
    const json_t *value = folder_member(config->json, key);
    for (size_t i = 0; value && i < json_array_size(choices); i++)
        if (json_equal(value, json_array_get(choices, i)))
            return true;
    if (!value)
        return true;
    const size_t style = JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9);
    char *given = json_dumps(value, style), *wanted = json_dumps(json_array_get(choices, 0), style);
    if (given && wanted)
        error_set(err, "%s is %.80s, but GGUF's %s architecture works only as if it were %s", key,
                  given, config->family->architecture, wanted);
    else
        error_set(err, "out of memory");
    free(given);
    free(wanted);
    return false;
}

static bool apply_family(struct config *config, struct error *err) {
    json_t *defaults = json_loads(config->family->defaults, JSON_DECODE_INT_AS_REAL, NULL);
    json_t *accepted = json_loads(config->family->accepted, JSON_DECODE_INT_AS_REAL, NULL);
    bool ok = (accepted && json_object_update_missing(config->json, defaults) == 0) ||
              fail_no_memory(err);
    for (void *row = json_object_iter(accepted); ok && row;
         row = json_object_iter_next(accepted, row))
        ok = check_accepted(config, json_object_iter_key(row), json_object_iter_value(row), err);
    json_decref(defaults);
    json_decref(accepted);
    return ok;
}

static bool read_quantisation(struct config *config, struct error *err) {
    const json_t *quantisation = folder_member(config->json, "quantization_config");
    const json_t *tile = folder_member(quantisation, "weight_block_size");
    size_t sizes[] = {USUAL_FP8_TILE, USUAL_FP8_TILE};
    for (size_t i = 0; tile && i < 2; i++)
        if (!folder_index(json_array_get(tile, i), CONFIG_MAX_SIZE, &sizes[i]) || sizes[i] == 0)
            return fail(err, "weight_block_size should be a list of two positive whole numbers");
    config->fp8_tile = (struct tile_size){.n_rows = sizes[0], .n_columns = sizes[1]};
    return !quantisation || folder_text_is(quantisation, "quant_method", "fp8") ||
           folder_text_is(quantisation, "format", "float-quantized") ||
           (config->family->takes_mxfp4 && folder_text_is(quantisation, "quant_method", "mxfp4")) ||
           fail(err, "these weights are already quantised (it has a quantization_config); "
                     "convert the original F32, F16, BF16 or FP8 model");
}

bool config_read_heads(struct config *config, struct error *err) {
    if (!config_get_size(config->json, "num_attention_heads", &config->n_heads, err))
        return false;
    config->n_kv_heads = config->n_heads;
    config->head_size = config->width / config->n_heads;
    if (!config_get_size(config->json, "num_key_value_heads", &config->n_kv_heads, err) ||
        !config_get_size(config->json, "head_dim", &config->head_size, err))
        return false;
    if (config->n_heads % config->n_kv_heads != 0)
        return fail(err, "num_attention_heads (%zu) is not a multiple of num_key_value_heads (%zu)",
                    config->n_heads, config->n_kv_heads);
    return (config->head_size % 2 == 0 && config->head_size <= CONFIG_MAX_HEAD_SIZE) ||
           fail(err, "the head size is %zu, but must be even and at most %d", config->head_size,
                CONFIG_MAX_HEAD_SIZE);
}

bool config_check_heads_fill_width(const struct config *config, struct error *err) {
    return config->n_heads * config->head_size == config->width ||
           fail(err,
                "in GGUF's %s architecture, head_dim must be hidden_size over "
                "num_attention_heads",
                config->family->architecture);
}

bool config_read_ffn(struct config *config, struct error *err) {
    return config_get_size(config->json, "intermediate_size", &config->ffn, err);
}

static const char *spelling(const json_t *json, const char *key, const char *otherwise) {
    return folder_member(json, key) ? key : otherwise;
}

bool config_read_experts(struct config *config, const char *width_key, struct error *err) {
    const json_t *json = config->json;
    const char *key =
        spelling(json, "num_experts", spelling(json, "n_routed_experts", "num_local_experts"));
    const char *used_key = spelling(json, "top_k_experts", "num_experts_per_tok");
    if (!config_get_size(json, width_key, &config->expert_ffn, err) ||
        !config_get_size(json, key, &config->n_experts, err) ||
        !config_get_size(json, used_key, &config->n_used_experts, err))
        return false;
    if (!config->ffn)
        config->ffn = config->expert_ffn;
    return config->n_used_experts <= config->n_experts ||
           fail(err, "%s (%zu) is more than %s (%zu)", used_key, config->n_used_experts, key,
                config->n_experts);
}

static bool make_own_settings(struct config *config, struct error *err) {
    if (!config->family->own_bytes)
        return true;
    if (config->n_layers >= CONFIG_MAX_LAYERS)
        return fail(err, "num_hidden_layers should be below %d", CONFIG_MAX_LAYERS);
    config->own = calloc(1, config->family->own_bytes);
    return config->own || fail_no_memory(err);
}

static bool read_settings(struct config *config, struct error *err) {
    config->family = family_find(config->json, err);
    if (!config->family || !take_text_config(config, err) || !apply_family(config, err))
        return false;
    const json_t *json = config->json;
    config->norm_epsilon = 1e-6;
    return read_quantisation(config, err) &&
           config_get_size(json, "num_hidden_layers", &config->n_layers, err) &&
           config_get_size(json, "hidden_size", &config->width, err) &&
           config_get_size(json, "vocab_size", &config->n_vocab, err) &&
           config_get_size(json, "max_position_embeddings", &config->context, err) &&
           config_get_number(json, "rms_norm_eps", &config->norm_epsilon, err) &&
           make_own_settings(config, err) && config->family->read(config, err);
}

bool config_read(struct config *config, struct folder folder, const char *name, struct error *err) {
    *config = (struct config){.folder = folder, .name = name};
    if (!folder_read_json(folder, FILE_CONFIG, &config->json, err))
        return false;
    if (!config->json)
        return fail(err, "there is no config.json; name the folder of a Hugging Face model");
    return (read_settings(config, err) || fail_within(err, "config.json")) &&
           (config->is_reranker || config_read_pooling(config, folder, err));
}

void config_free(struct config *config) {
    json_decref(config->json);
    free(config->own);
    buffer_free(&config->windowed_layers);
}
