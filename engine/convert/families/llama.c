/* Llama, and the families that differ from it only in their settings: Mistral, Mixtral and ERNIE.
 */
#include "engine/convert/blocks/dense.h"
#include "engine/convert/blocks/experts.h"

static bool read_llama(struct config *config, struct error *err) {
    return config_read_ffn(config, err) && config_read_heads(config, err) &&
           config_read_rope(config, ROPE_TAKES_LLAMA3, err);
}

static bool read_mistral(struct config *config, struct error *err) {
    return read_llama(config, err) && config_read_optional_window(config, NULL, err);
}

static bool read_mixtral(struct config *config, struct error *err) {
    return read_mistral(config, err) && config_read_experts(config, "intermediate_size", err);
}

static bool read_ernie(struct config *config, struct error *err) {
    return config_read_ffn(config, err) && config_read_heads(config, err) &&
           config_read_rope(config, 0, err);
}

static void plan_llama(const struct scope *at, size_t layer) {
    (void)layer;
    dense_attention_norm(at);
    dense_attention(at, (struct attention_form){.input_bias = BIAS_IF_PRESENT,
                                                .output_bias = BIAS_IF_PRESENT,
                                                .pairs_neighbours = true});
    dense_ffn_norm(at, "ffn_norm");
    dense_ffn(at, "mlp.", "", at->config->ffn, BIAS_IF_PRESENT);
}

static void plan_mixtral(const struct scope *at, size_t layer) {
    (void)layer;
    dense_attention_norm(at);
    dense_attention(
        at, (struct attention_form){.input_bias = BIAS_IF_PRESENT, .pairs_neighbours = true});
    dense_ffn_norm(at, "ffn_norm");
    experts_plan_router(at, "block_sparse_moe.gate|mlp.gate");
    experts_plan(at, "block_sparse_moe.experts.|mlp.experts.");
}

static void plan_ernie(const struct scope *at, size_t layer) {
    (void)layer;
    dense_attention_norm(at);
    dense_attention(at, (struct attention_form){.input_bias = BIAS_IF_PRESENT});
    dense_ffn_norm(at, "ffn_norm");
    dense_ffn(at, "mlp.", "", at->config->ffn, BIAS_NONE);
}

/* clang-format off */
const struct family llama_family = {
    .names = {{"llama", "LlamaForCausalLM"}},
    .architecture = "llama",
    .defaults = JSON({"max_position_embeddings": 2048}),
    .accepted = JSON({"hidden_act": ["silu", "swish"]}),
    .read = read_llama,
    .plan_layer = plan_llama,
};

const struct family mistral_family = {
    .names = {{"mistral", "MistralForCausalLM"}},
    .architecture = "llama",
    .defaults = JSON({"max_position_embeddings": 131072, "sliding_window": 4096}),
    .accepted = JSON({"hidden_act": ["silu", "swish"]}),
    .read = read_mistral,
    .plan_layer = plan_llama,
};

const struct family mixtral_family = {
    .names = {{"mixtral", "MixtralForCausalLM"}},
    .architecture = "llama",
    .defaults = JSON({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
                      "num_experts_per_tok": 2}),
    .accepted = JSON({"hidden_act": ["silu", "swish"]}),
    .read = read_mixtral,
    .plan_layer = plan_mixtral,
};

const struct family ernie4_5_family = {
    .names = {{"ernie4_5", "Ernie4_5ForCausalLM"}},
    .architecture = "ernie4_5",
    .defaults = JSON({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 5e5,
                      "head_dim": 128}),
    .accepted = JSON({"hidden_act": ["silu", "swish"], "use_bias": [false]}),
    .read = read_ernie,
    .plan_layer = plan_ernie,
};
/* clang-format on */
