/* Qwen3.5 and Qwen3-Next, most of whose layers are delta nets. */
#include "engine/convert/blocks/delta_net.h"
#include "engine/convert/blocks/dense.h"
#include "engine/convert/blocks/experts.h"

#define MTP "mtp.|model.mtp."

static bool read_hybrid(struct config *config, unsigned rope_options, struct error *err) {
    return config_read_heads(config, err) &&
           config_read_rope(config, ROPE_MAY_BE_PARTIAL | rope_options, err) &&
           delta_net_read(config, err);
}

static bool read_experts(struct config *config, struct error *err) {
    return config_read_experts(config, "moe_intermediate_size", err) &&
           config_get_size(config->json, "shared_expert_intermediate_size", &config->shared_ffn,
                           err);
}

static bool read_dense(struct config *config, struct error *err) {
    return config_read_ffn(config, err) && read_hybrid(config, ROPE_HAS_SECTIONS, err);
}

static bool read_mixture(struct config *config, struct error *err) {
    return read_experts(config, err) && read_hybrid(config, ROPE_HAS_SECTIONS, err);
}

static bool read_next(struct config *config, struct error *err) {
    return read_experts(config, err) && read_hybrid(config, 0, err);
}

static void plan_block(const struct scope *at, bool is_recurrent, enum delta_layout layout) {
    if (is_recurrent) {
        delta_net_plan(at, layout);
    } else {
        dense_attention(at, (struct attention_form){.has_gates = true});
        dense_head_norms(at);
    }
    dense_attention_norm(at);
    dense_ffn_norm(at, "post_attention_norm");
    if (at->config->n_experts)
        experts_plan_qwen(at);
    else
        dense_ffn(at, "mlp.", "", at->config->ffn, BIAS_NONE);
}

static void plan_layer(const struct scope *at, size_t layer) {
    plan_block(at, delta_net_is_in(at->config, layer), DELTA_TILED);
}

static void plan_next_layer(const struct scope *at, size_t layer) {
    plan_block(at, delta_net_is_in(at->config, layer), DELTA_INTERLEAVED);
}

static void plan_nextn(const struct scope *at) {
    const size_t width = at->config->width;
    const struct scope layer = scope_within(at, "layers.0.", "");
    plan_block(&layer, false, DELTA_TILED);
    scope_matrix(at, "fc", "nextn.eh_proj", width, 2 * width);
    scope_norm(at, "pre_fc_norm_embedding", "nextn.enorm", width);
    scope_norm(at, "pre_fc_norm_hidden", "nextn.hnorm", width);
    scope_norm(at, "norm", "nextn.shared_head_norm", width);
}

static void refuse_nextn(const struct scope *at) {
    manifest_fail(at->manifest, "llama.cpp may not load a qwen3next model with one");
}

static void plan_rest(const struct scope *root) {
    const struct scope top = scope_top(root);
    scope_try_nextn(&top, MTP, plan_nextn);
    scope_norm(root, "norm", "output_norm", root->config->width);
}

static void plan_next_rest(const struct scope *root) {
    const struct scope top = scope_top(root);
    scope_try_nextn(&top, MTP, refuse_nextn);
    scope_norm(root, "norm", "output_norm", root->config->width);
}

/* clang-format off */
#define DEFAULTS(...)                                                                              \
    JSON({"max_position_embeddings": 32768, "head_dim": 256, "partial_rotary_factor": 0.25,        \
          "full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_num_key_heads": 16,   \
          "linear_num_value_heads": 32, "linear_key_head_dim": 128, "linear_value_head_dim": 128,  \
          __VA_ARGS__})

const struct family qwen35_family = {
    .names = {{"qwen3_5_text", "Qwen3_5ForCausalLM"},
              {"qwen3_5", "Qwen3_5ForConditionalGeneration"}},
    .architecture = "qwen35",
    .defaults = DEFAULTS("num_key_value_heads": 4),
    .accepted = JSON({"hidden_act": ["silu", "swish"], "attention_bias": [false]}),
    .norm_offset = 1,
    .read = read_dense,
    .plan_layer = plan_layer,
    .plan_rest = plan_rest,
};

const struct family qwen35_moe_family = {
    .names = {{"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM"},
              {"qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration"}},
    .architecture = "qwen35moe",
    .defaults = DEFAULTS("num_key_value_heads": 2, "num_experts_per_tok": 8),
    .accepted = JSON({"hidden_act": ["silu", "swish"], "attention_bias": [false]}),
    .norm_offset = 1,
    .read = read_mixture,
    .plan_layer = plan_layer,
    .plan_rest = plan_rest,
};

const struct family qwen3_next_family = {
    .names = {{"qwen3_next", "Qwen3NextForCausalLM"}},
    .architecture = "qwen3next",
    .defaults = DEFAULTS("num_key_value_heads": 2, "num_experts_per_tok": 10),
    .accepted = JSON({"hidden_act": ["silu", "swish"], "attention_bias": [false],
                      "norm_topk_prob": [true], "decoder_sparse_step": [1],
                      "mlp_only_layers": [[]]}),
    .norm_offset = 1,
    .read = read_next,
    .plan_layer = plan_next_layer,
    .plan_rest = plan_next_rest,
};
/* clang-format on */
