/* Phi-3 and Phi-4, whose matrices are fused in the checkpoint and in GGUF alike. */
#include "engine/convert/blocks/dense.h"

static bool read_settings(struct config *config, struct error *err) {
    return config_read_ffn(config, err) && config_read_heads(config, err) &&
           config_check_heads_fill_width(config, err) &&
           config_read_optional_window(config, NULL, err) &&
           config_read_rope(config, ROPE_TAKES_LONGROPE | ROPE_MAY_BE_PARTIAL, err);
}

static void plan_layer(const struct scope *at, size_t layer) {
    (void)layer;
    const struct config *config = at->config;
    const size_t width = config->width, keys = config->n_kv_heads * config->head_size;
    dense_attention_norm(at);
    scope_matrix(at, "self_attn.qkv_proj", "attn_qkv", width + 2 * keys, width);
    scope_matrix(at, "self_attn.o_proj", "attn_output", width, width);
    dense_ffn_norm(at, "ffn_norm");
    scope_matrix(at, "mlp.gate_up_proj", "ffn_up", 2 * config->ffn, width);
    scope_matrix(at, "mlp.down_proj", "ffn_down", width, config->ffn);
}

/* clang-format off */
const struct family phi3_family = {
    .names = {{"phi3", "Phi3ForCausalLM"}},
    .architecture = "phi3",
    .defaults = JSON({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
                      "rms_norm_eps": 1e-5}),
    .accepted = JSON({"hidden_act": ["silu", "swish"]}),
    .read = read_settings,
    .plan_layer = plan_layer,
};
/* clang-format on */
