#include "engine/convert/config.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "engine/gguf/gguf.h"

enum { LAYERS_OF_GEMMA_27B = 62 };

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

static bool check_quantisation(const struct config *config, struct error *err) {
    const json_t *quantisation = folder_member(config->json, "quantization_config");
    return !quantisation ||
           (config_has_trait(config, FAMILY_TRANSPOSES_EXPERTS) &&
            folder_text_is(quantisation, "quant_method", "mxfp4")) ||
           fail(err, "these weights are already quantised (it has a quantization_config); "
                     "convert the original F32, F16 or BF16 model");
}

static bool read_heads(struct config *config, struct error *err) {
    size_t *extents = config->extents;
    if (!config_get_size(config->json, "num_attention_heads", &extents[EXTENT_HEADS], err))
        return false;
    const size_t n_heads = config->n_kv_heads = extents[EXTENT_HEADS];
    size_t head_size = extents[EXTENT_WIDTH] / n_heads;
    if (!config_get_size(config->json, "num_key_value_heads", &config->n_kv_heads, err) ||
        !config_get_size(config->json, "head_dim", &head_size, err))
        return false;
    if (n_heads % config->n_kv_heads != 0)
        return fail(err, "num_attention_heads (%zu) is not a multiple of num_key_value_heads (%zu)",
                    n_heads, config->n_kv_heads);
    if (head_size % 2 != 0 || head_size > CONFIG_MAX_HEAD_SIZE)
        return fail(err, "the head size is %zu, but must be even and at most %d", head_size,
                    CONFIG_MAX_HEAD_SIZE);
    extents[EXTENT_HEAD_SIZE] = head_size;
    extents[EXTENT_QUERIES] = n_heads * head_size;
    extents[EXTENT_QUERIES_AND_GATES] = 2 * extents[EXTENT_QUERIES];
    extents[EXTENT_KEYS] = config->n_kv_heads * head_size;
    extents[EXTENT_QKV] = extents[EXTENT_QUERIES] + 2 * extents[EXTENT_KEYS];
    return !config_has_trait(config, FAMILY_HEADS_FILL_WIDTH) ||
           extents[EXTENT_QUERIES] == extents[EXTENT_WIDTH] ||
           fail(err,
                "in GGUF's %s architecture, head_dim must be hidden_size over "
                "num_attention_heads",
                config->family->architecture);
}

static bool read_ffn(struct config *config, struct error *err) {
    const json_t *json = config->json;
    const char *expert_key = config->family->expert_width_key;
    size_t *extents = config->extents;
    if (!config_get_size(json, expert_key ? expert_key : "intermediate_size", &extents[EXTENT_FFN],
                         err))
        return false;
    extents[EXTENT_TWO_WIDTHS] = 2 * extents[EXTENT_WIDTH];
    extents[EXTENT_GATE_AND_UP] = 2 * extents[EXTENT_FFN];
    if (!expert_key)
        return true;
    if (config_has_trait(config, FAMILY_HAS_SHARED_EXPERT) &&
        !config_get_size(json, "shared_expert_intermediate_size", &extents[EXTENT_SHARED_FFN], err))
        return false;
    const char *key = folder_member(json, "num_experts") ? "num_experts" : "num_local_experts";
    return config_get_size(json, key, &extents[EXTENT_EXPERTS], err) &&
           config_get_size(json, "num_experts_per_tok", &config->n_used_experts, err) &&
           (config->n_used_experts <= extents[EXTENT_EXPERTS] ||
            fail(err, "num_experts_per_tok (%zu) is more than %s (%zu)", config->n_used_experts,
                 key, extents[EXTENT_EXPERTS]));
}

/* GGUF has no key for Gemma's score scale. Its readers tell the one exception by its layers. */
static bool read_gemma_scales(struct config *config, struct error *err) {
    static const char cap_key[] = "final_logit_softcapping";
    const size_t *extents = config->extents;
    const size_t implied = config->n_layers == LAYERS_OF_GEMMA_27B
                               ? extents[EXTENT_WIDTH] / extents[EXTENT_HEADS]
                               : extents[EXTENT_HEAD_SIZE];
    double given = 0;
    if (!config_get_number(config->json, "query_pre_attn_scalar", &given, err))
        return false;
    config->score_gain = sqrt((double)implied / given);
    return !folder_member(config->json, cap_key) ||
           config_get_number(config->json, cap_key, &config->logit_cap, err);
}

static bool read_settings(struct config *config, struct error *err) {
    config->family = family_find(config->json, err);
    if (!config->family || !take_text_config(config, err) || !apply_family(config, err))
        return false;
    const json_t *json = config->json;
    config->extents[EXTENT_NONE] = config->extents[EXTENT_ONE] = 1;
    config->norm_epsilon = 1e-6;
    config->score_gain = 1;
    return check_quantisation(config, err) &&
           config_get_size(json, "num_hidden_layers", &config->n_layers, err) &&
           config_get_size(json, "hidden_size", &config->extents[EXTENT_WIDTH], err) &&
           config_get_size(json, "vocab_size", &config->extents[EXTENT_VOCAB], err) &&
           config_get_size(json, "max_position_embeddings", &config->context, err) &&
           config_get_number(json, "rms_norm_eps", &config->norm_epsilon, err) &&
           read_ffn(config, err) && read_heads(config, err) && config_read_window(config, err) &&
           config_read_rope(config, err) && config_read_delta_nets(config, err) &&
           (!config_has_trait(config, FAMILY_LIKE_GEMMA) || read_gemma_scales(config, err));
}

bool config_read(struct config *config, struct folder folder, struct error *err) {
    *config = (struct config){0};
    if (!folder_read_json(folder, FILE_CONFIG, &config->json, err))
        return false;
    if (!config->json)
        return fail(err, "there is no config.json; name the folder of a Hugging Face model");
    return (read_settings(config, err) || fail_within(err, "config.json")) &&
           config_read_pooling(config, folder, err);
}

void config_free(struct config *config) {
    json_decref(config->json);
    buffer_free(&config->windowed_layers);
}
