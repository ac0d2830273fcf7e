/* GLM-4.5 to GLM-4.7: ordinary attention, and DeepSeek V3's mixture. */
#include "engine/convert/blocks/dense.h"
#include "engine/convert/blocks/mixture.h"

struct glm4_moe {
    struct mixture mixture;
    bool has_biases, has_head_norms;
};

static bool read_settings(struct config *config, struct error *err) {
    struct glm4_moe *own = config->own;
    own->mixture.gating = GATING_SIGMOID;
    return mixture_read(&own->mixture, config, err) && config_read_heads(config, err) &&
           config_read_rope(config, ROPE_MAY_BE_PARTIAL, err) &&
           config_get_flag(config->json, "attention_bias", &own->has_biases, err) &&
           config_get_flag(config->json, "use_qk_norm", &own->has_head_norms, err);
}

static void plan_layer(const struct scope *at, size_t layer) {
    const struct glm4_moe *own = at->config->own;
    dense_attention_norm(at);
    dense_attention(
        at, (struct attention_form){.input_bias = own->has_biases ? BIAS_REQUIRED : BIAS_NONE});
    if (own->has_head_norms)
        dense_head_norms(at);
    dense_ffn_norm(at, "post_attention_norm");
    mixture_plan(&own->mixture, at, layer);
}

static void plan_nextn(const struct scope *at) {
    plan_layer(at, at->config->n_layers);
    mixture_plan_nextn_parts(at);
}

static void plan_rest(const struct scope *root) {
    mixture_try_nextn(root, plan_nextn);
    scope_norm(root, "norm", "output_norm", root->config->width);
}

static void add_keys(struct keys *keys, const struct config *config) {
    const struct glm4_moe *own = config->own;
    mixture_add_keys(&own->mixture, keys);
    keys_omit(keys, "attention.sliding_window");
}

/* clang-format off */
const struct family glm4_moe_family = {
    .names = {{"glm4_moe", "Glm4MoeForCausalLM"}},
    .architecture = "glm4moe",
    .defaults = JSON({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
                      "num_key_value_heads": 8, "partial_rotary_factor": 0.5,
                      "n_shared_experts": 1, "first_k_dense_replace": 1, "num_experts_per_tok": 8,
                      "norm_topk_prob": true}),
    .accepted = JSON({"hidden_act": ["silu", "swish"], "scoring_func": ["sigmoid"],
                      "topk_method": ["noaux_tc"]}),
    .own_bytes = sizeof(struct glm4_moe),
    .read = read_settings,
    .plan_layer = plan_layer,
    .plan_rest = plan_rest,
    .add_keys = add_keys,
};
/* clang-format on */
