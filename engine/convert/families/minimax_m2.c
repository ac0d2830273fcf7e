/* MiniMax-M2, whose queries and keys are normed across all heads. */
#include "engine/convert/blocks/dense.h"
#include "engine/convert/blocks/experts.h"
#include "engine/convert/blocks/mixture.h"

/* Its publisher counts the rotated values, where transformers has their share. */
static bool read_rope(struct config *config, struct error *err) {
    size_t n_rotated = config->head_size;
    if (!config_get_size(config->json, "rotary_dim", &n_rotated, err))
        return false;
    if (!folder_member(config->json, "partial_rotary_factor") &&
        json_object_set_new(config->json, "partial_rotary_factor",
                            json_real((double)n_rotated / (double)config->head_size)) != 0)
        return fail_no_memory(err);
    return config_read_rope(config, ROPE_MAY_BE_PARTIAL, err);
}

static bool read_settings(struct config *config, struct error *err) {
    return config_read_experts(config, "intermediate_size", err) &&
           config_read_heads(config, err) && read_rope(config, err);
}

static void plan_layer(const struct scope *at, size_t layer) {
    (void)layer;
    const struct config *config = at->config;
    const struct scope ffn = scope_within(at, "block_sparse_moe.|mlp.", "");
    dense_attention_norm(at);
    dense_attention(at, (struct attention_form){0});
    scope_norm(at, "self_attn.q_norm", "attn_q_norm", config->n_heads * config->head_size);
    scope_norm(at, "self_attn.k_norm", "attn_k_norm", config->n_kv_heads * config->head_size);
    dense_ffn_norm(at, "ffn_norm");
    experts_plan_router(&ffn, "gate");
    scope_vector(&ffn, "e_score_correction_bias", "exp_probs_b.bias", config->n_experts);
    experts_plan(&ffn, "experts.");
}

static void add_keys(struct keys *keys, const struct config *config) {
    (void)config;
    keys_add_size(keys, "expert_gating_func", GATING_SIGMOID);
    keys_omit(keys, "attention.sliding_window");
}

/* clang-format off */
const struct family minimax_m2_family = {
    .names = {{"minimax_m2", "MiniMaxM2ForCausalLM"}},
    .architecture = "minimax-m2",
    .defaults = JSON({"max_position_embeddings": 196608, "rope_theta": 5e6, "head_dim": 128,
                      "num_key_value_heads": 8, "num_experts_per_tok": 8}),
    .accepted = JSON({"hidden_act": ["silu", "swish"], "scoring_func": ["sigmoid"],
                      "use_routing_bias": [true], "use_qk_norm": [true],
                      "qk_norm_type": ["per_layer"], "shared_intermediate_size": [0],
                      "sliding_window": [null]}),
    .output = OUTPUT_ALWAYS,
    .read = read_settings,
    .plan_layer = plan_layer,
    .add_keys = add_keys,
};
/* clang-format on */
