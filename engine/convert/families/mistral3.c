/* Ministral 3 and Devstral 2: llama, with queries that grow with the position. */
#include <math.h>

#include "engine/convert/blocks/dense.h"
#include "engine/convert/keys.h"

struct mistral3 {
    double temperature_scale;
};

/* Readers divide YaRN's usual magnitude by that of mscale_all_dim. The file holds the rest. */
static void settle_magnitude(struct rope_settings *rope) {
    if (rope->beta_fast == 0 || rope->all_dim_weight <= 0 || rope->factor <= 1) {
        rope->all_dim_weight = 0;
        return;
    }
    const double step = 0.1 * log(rope->factor);
    const double rest = rope->magnitude * (1 + rope->all_dim_weight * step) / (1 + step);
    rope->attention_factor = (float)rest == 1 ? 0 : rest;
}

static bool read_settings(struct config *config, struct error *err) {
    struct mistral3 *own = config->own;
    if (!config_read_ffn(config, err) || !config_read_heads(config, err) ||
        !config_read_rope(config, 0, err))
        return false;
    settle_magnitude(&config->rope);
    const json_t *scaling = config_rope_scaling(config);
    const json_t *beta = folder_member(scaling, "llama_4_scaling_beta");
    if (!beta || (json_is_number(beta) && json_number_value(beta) == 0))
        return true;
    return config_get_number(scaling, "llama_4_scaling_beta", &own->temperature_scale, err) &&
           config_get_size(scaling, "original_max_position_embeddings",
                           &config->rope.original_context, err);
}

static void plan_layer(const struct scope *at, size_t layer) {
    (void)layer;
    dense_attention_norm(at);
    dense_attention(at, (struct attention_form){.pairs_neighbours = true});
    dense_ffn_norm(at, "ffn_norm");
    dense_ffn(at, "mlp.", "", at->config->ffn, BIAS_NONE);
}

static void add_keys(struct keys *keys, const struct config *config) {
    const struct mistral3 *own = config->own;
    if (config->rope.all_dim_weight > 0)
        keys_add_number(keys, "rope.scaling.yarn_log_multiplier", config->rope.all_dim_weight);
    if (own->temperature_scale > 0)
        keys_add_number(keys, "attention.temperature_scale", own->temperature_scale);
    keys_omit(keys, "attention.sliding_window");
}

/* clang-format off */
const struct family mistral3_family = {
    .names = {{"ministral3", "Ministral3ForCausalLM"}},
    .architecture = "mistral3",
    .defaults = JSON({"max_position_embeddings": 262144, "rms_norm_eps": 1e-5, "head_dim": 128,
                      "num_key_value_heads": 8, "rope_theta": 1e6,
                      "rope_parameters": {"rope_type": "yarn", "factor": 16, "mscale": 1,
                                          "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1,
                                          "original_max_position_embeddings": 16384}}),
    .accepted = JSON({"hidden_act": ["silu", "swish"], "sliding_window": [null]}),
    .own_bytes = sizeof(struct mistral3),
    .read = read_settings,
    .plan_layer = plan_layer,
    .add_keys = add_keys,
};
/* clang-format on */
