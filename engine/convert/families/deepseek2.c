/* DeepSeek V2 and V3, Kimi K2, GLM-4.7-Flash and GLM-5: latent attention and a mixture of experts.
 * GLM-5 adds an indexer, and has an architecture of its own in GGUF. */
#include "engine/convert/blocks/dense.h"
#include "engine/convert/blocks/latent.h"
#include "engine/convert/blocks/mixture.h"

struct deepseek2 {
    struct latent latent;
    struct mixture mixture;
    struct indexer indexer; /* without heads, if there is none */
};

static bool read_settings(struct config *config, enum gating gating, struct error *err) {
    struct deepseek2 *own = config->own;
    own->mixture.gating = gating;
    return mixture_read(&own->mixture, config, err) && latent_read(&own->latent, config, err) &&
           config_get_size(config->json, "qk_rope_head_dim", &own->latent.rotary_size, err);
}

static bool read_v2(struct config *config, struct error *err) {
    return read_settings(config, GATING_SOFTMAX, err);
}

static bool read_v3(struct config *config, struct error *err) {
    return read_settings(config, GATING_SIGMOID, err);
}

static bool read_glm_dsa(struct config *config, struct error *err) {
    struct deepseek2 *own = config->own;
    return read_v3(config, err) &&
           config_get_size(config->json, "q_lora_rank", &own->latent.query_rank, err) &&
           indexer_read_sizes(&own->indexer, config, err) &&
           indexer_read_layers(&own->indexer, config, err);
}

static void plan_layer(const struct scope *at, size_t layer) {
    const struct deepseek2 *own = at->config->own;
    dense_attention_norm(at);
    latent_plan(&own->latent, at);
    if (own->indexer.n_heads)
        indexer_plan(&own->indexer, &own->latent, at, layer);
    dense_ffn_norm(at, "ffn_norm");
    mixture_plan(&own->mixture, at, layer);
}

static void plan_nextn(const struct scope *at) {
    plan_layer(at, at->config->n_layers);
    mixture_plan_nextn_parts(at);
    at->manifest->nextn_notice = "the mtp layer, which only drafts tokens, is kept; llama.cpp "
                                 "loads such a file only in builds after 9222";
}

static void plan_rest(const struct scope *root) {
    mixture_try_nextn(root, plan_nextn);
    scope_norm(root, "norm", "output_norm", root->config->width);
}

static void add_keys(struct keys *keys, const struct config *config) {
    const struct deepseek2 *own = config->own;
    latent_add_keys(&own->latent, keys, config);
    mixture_add_keys(&own->mixture, keys);
    if (own->indexer.n_heads) {
        indexer_add_size_keys(&own->indexer, keys);
        indexer_add_layer_keys(&own->indexer, keys, config);
    }
}

/* clang-format off */
#define HOOKS(reader)                                                                              \
    .own_bytes = sizeof(struct deepseek2), .read = (reader), .plan_layer = plan_layer,             \
    .plan_rest = plan_rest, .add_keys = add_keys
/* Passed on to another macro, true and false would become numbers. */
#define DEFAULTS(...) "{" JSON("kv_lora_rank": 512, "qk_rope_head_dim": 64,) #__VA_ARGS__ "}"
#define ACCEPTED(...)                                                                              \
    "{" JSON("hidden_act": ["silu", "swish"], "attention_bias": [false], "mlp_bias": [false],      \
             "moe_layer_freq": [1], "rope_interleave": [true],) #__VA_ARGS__ "}"
#define ACCEPTED_BY_V3 ACCEPTED("scoring_func": ["sigmoid"], "topk_method": ["noaux_tc"])

const struct family deepseek_v2_family = {
    .names = {{"deepseek_v2", "DeepseekV2ForCausalLM"}},
    .architecture = "deepseek2",
    .defaults = DEFAULTS("max_position_embeddings": 2048, "q_lora_rank": 1536,
                         "qk_nope_head_dim": 128, "v_head_dim": 128, "n_shared_experts": 2,
                         "topk_method": "greedy"),
    .accepted = ACCEPTED("scoring_func": ["softmax"], "norm_topk_prob": [false],
                         "topk_method": ["greedy", "group_limited_greedy"]),
    HOOKS(read_v2),
};

const struct family deepseek_v3_family = {
    .names = {{"deepseek_v3", "DeepseekV3ForCausalLM"}, {"kimi_k2", NULL}},
    .architecture = "deepseek2",
    .defaults = DEFAULTS("max_position_embeddings": 4096, "q_lora_rank": 1536,
                         "qk_nope_head_dim": 128, "v_head_dim": 128, "n_shared_experts": 1,
                         "first_k_dense_replace": 3, "num_experts_per_tok": 8, "n_group": 8,
                         "topk_group": 4, "routed_scaling_factor": 2.5, "norm_topk_prob": true),
    .accepted = ACCEPTED_BY_V3,
    HOOKS(read_v3),
};

const struct family glm4_moe_lite_family = {
    .names = {{"glm4_moe_lite", "Glm4MoeLiteForCausalLM"}},
    .architecture = "deepseek2",
    .defaults = DEFAULTS("max_position_embeddings": 202752, "rms_norm_eps": 1e-5,
                         "q_lora_rank": 768, "qk_nope_head_dim": 192, "v_head_dim": 256,
                         "n_shared_experts": 1, "first_k_dense_replace": 1,
                         "num_experts_per_tok": 4, "routed_scaling_factor": 1.8,
                         "norm_topk_prob": true),
    .accepted = ACCEPTED_BY_V3,
    HOOKS(read_v3),
};

const struct family glm_dsa_family = {
    .names = {{"glm_moe_dsa", "GlmMoeDsaForCausalLM"}},
    .architecture = "glm-dsa",
    .defaults = DEFAULTS("max_position_embeddings": 202752, "rms_norm_eps": 1e-5,
                         "q_lora_rank": 2048, "qk_nope_head_dim": 192, "v_head_dim": 256,
                         "n_shared_experts": 1, "first_k_dense_replace": 3,
                         "num_experts_per_tok": 8, "routed_scaling_factor": 2.5,
                         "norm_topk_prob": true, "index_n_heads": 32, "index_head_dim": 128,
                         "index_topk": 2048),
    .accepted = ACCEPTED("scoring_func": ["sigmoid"], "topk_method": ["noaux_tc"],
                         "indexer_rope_interleave": [true]),
    HOOKS(read_glm_dsa),
};
/* clang-format on */
