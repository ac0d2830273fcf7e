/* Gemma 3. */
#include <math.h>

#include "engine/convert/blocks/dense.h"

enum { LAYERS_OF_27B = 62, USUAL_PERIOD = 6 };

struct gemma3 {
    double score_gain; /* the model's scale of attention scores, over the one that GGUF implies */
};

/* GGUF has no key for the scale. Its readers tell the one exception by its layers. */
static bool read_score_gain(struct config *config, struct error *err) {
    struct gemma3 *own = config->own;
    const size_t implied =
        config->n_layers == LAYERS_OF_27B ? config->width / config->n_heads : config->head_size;
    double given = 0;
    if (!config_get_number(config->json, "query_pre_attn_scalar", &given, err))
        return false;
    own->score_gain = sqrt((double)implied / given);
    return true;
}

static bool read_settings(struct config *config, struct error *err) {
    static const char cap_key[] = "final_logit_softcapping";
    const json_t *json = config->json;
    size_t period = USUAL_PERIOD;
    return config_read_ffn(config, err) && config_read_heads(config, err) &&
           (folder_member(json, "layer_types") ||
            config_get_size(json, "sliding_window_pattern", &period, err)) &&
           config_read_periodic_window(config, period, err) &&
           config_read_rope(config, ROPE_DIFFERS_IN_WINDOWS, err) && read_score_gain(config, err) &&
           (!folder_member(json, cap_key) ||
            config_get_number(json, cap_key, &config->logit_cap, err));
}

static void plan_layer(const struct scope *at, size_t layer) {
    (void)layer;
    const struct config *config = at->config;
    const struct gemma3 *own = config->own;
    dense_attention_norm(at);
    dense_attention(at, (struct attention_form){.input_bias = BIAS_IF_PRESENT});
    scope_transfer(at, (struct transfer){.source = "self_attn.q_norm.weight",
                                         .target = "attn_q_norm.weight",
                                         .n_columns = config->head_size,
                                         .offset = 1,
                                         .gain = (float)own->score_gain});
    scope_norm(at, "self_attn.k_norm", "attn_k_norm", config->head_size);
    scope_norm(at, "post_attention_layernorm", "post_attention_norm", config->width);
    scope_norm(at, "pre_feedforward_layernorm", "ffn_norm", config->width);
    scope_norm(at, "post_feedforward_layernorm", "post_ffw_norm", config->width);
    dense_ffn(at, "mlp.", "", config->ffn, BIAS_NONE);
}

/* clang-format off */
const struct family gemma3_family = {
    .names = {{"gemma3_text", "Gemma3ForCausalLM"}, {"gemma3", "Gemma3ForConditionalGeneration"}},
    .architecture = "gemma3",
    .defaults = JSON({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
                      "num_hidden_layers": 26, "num_attention_heads": 8,
                      "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
                      "max_position_embeddings": 131072, "sliding_window": 4096,
                      "rope_theta": 1e6, "rope_local_base_freq": 1e4}),
    .accepted = JSON({"hidden_activation": ["gelu_pytorch_tanh"], "attention_bias": [false],
                      "attn_logit_softcapping": [null], "use_bidirectional_attention": [false]}),
    .own_bytes = sizeof(struct gemma3),
    .norm_offset = 1,
    .read = read_settings,
    .plan_layer = plan_layer,
};
/* clang-format on */
