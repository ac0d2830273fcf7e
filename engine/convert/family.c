#include "engine/convert/family.h"

#include <string.h>

#include "engine/convert/folder.h"
#include "engine/gguf/gguf.h"
#include "kernels/numbers.h"

/* clang-format off */
#define NORM(source, target) {source, target, EXTENT_NONE, EXTENT_WIDTH, .flags = 0}
#define ATTENTION(qkv_bias, output_bias)                                                           \
    NORM("input_layernorm", "attn_norm"),                                                          \
    {"self_attn.q_proj", "attn_q", EXTENT_QUERIES, EXTENT_WIDTH,                                   \
     .flags = (qkv_bias) | RULE_IS_ROTATED},                                                       \
    {"self_attn.k_proj", "attn_k", EXTENT_KEYS, EXTENT_WIDTH,                                      \
     .flags = (qkv_bias) | RULE_IS_ROTATED},                                                       \
    {"self_attn.v_proj", "attn_v", EXTENT_KEYS, EXTENT_WIDTH, .flags = (qkv_bias)},                \
    {"self_attn.o_proj", "attn_output", EXTENT_WIDTH, EXTENT_QUERIES, .flags = (output_bias)}
#define FFN(bias)                                                                                  \
    {"mlp.gate_proj", "ffn_gate", EXTENT_FFN, EXTENT_WIDTH, .flags = (bias)},                      \
    {"mlp.up_proj", "ffn_up", EXTENT_FFN, EXTENT_WIDTH, .flags = (bias)},                          \
    {"mlp.down_proj", "ffn_down", EXTENT_WIDTH, EXTENT_FFN, .flags = (bias)}
#define HEAD_NORMS                                                                                 \
    {"self_attn.q_norm", "attn_q_norm", EXTENT_NONE, EXTENT_HEAD_SIZE,                             \
     .flags = RULE_SCALES_SCORES},                                                                 \
    {"self_attn.k_norm", "attn_k_norm", EXTENT_NONE, EXTENT_HEAD_SIZE, .flags = 0}
#define JSON(...) #__VA_ARGS__

static const struct tensor_rule
attention[] = {ATTENTION(RULE_MAY_HAVE_BIAS, 0), {0}},
llama_attention[] = {ATTENTION(RULE_MAY_HAVE_BIAS, RULE_MAY_HAVE_BIAS), {0}},
ffn_norm[] = {NORM("post_attention_layernorm", "ffn_norm"), {0}},
ffn[] = {FFN(0), {0}},
llama_ffn[] = {FFN(RULE_MAY_HAVE_BIAS), {0}},
head_norms[] = {HEAD_NORMS, {0}},
router[] = {
    {"mlp.gate", "ffn_gate_inp", EXTENT_EXPERTS, EXTENT_WIDTH, RULE_STAYS_F32,
     "block_sparse_moe.gate"},
    {0},
},
gated_attention[] = {
    {"self_attn.q_proj", "attn_q", EXTENT_QUERIES_AND_GATES, EXTENT_WIDTH, .flags = 0},
    {"self_attn.k_proj", "attn_k", EXTENT_KEYS, EXTENT_WIDTH, .flags = 0},
    {"self_attn.v_proj", "attn_v", EXTENT_KEYS, EXTENT_WIDTH, .flags = 0},
    {"self_attn.o_proj", "attn_output", EXTENT_WIDTH, EXTENT_QUERIES, .flags = 0},
    HEAD_NORMS,
    {0},
},
hybrid_norms[] = {
    NORM("input_layernorm", "attn_norm"),
    NORM("post_attention_layernorm", "post_attention_norm"),
    {0},
},
shared_expert[] = {
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp", EXTENT_ONE, EXTENT_WIDTH,
     .flags = RULE_STAYS_F32},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp", EXTENT_SHARED_FFN, EXTENT_WIDTH, .flags = 0},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp", EXTENT_SHARED_FFN, EXTENT_WIDTH, .flags = 0},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp", EXTENT_WIDTH, EXTENT_SHARED_FFN, .flags = 0},
    {0},
},
gemma_norms[] = {
    NORM("post_attention_layernorm", "post_attention_norm"),
    NORM("pre_feedforward_layernorm", "ffn_norm"),
    NORM("post_feedforward_layernorm", "post_ffw_norm"),
    {0},
},
phi3_layer[] = {
    NORM("input_layernorm", "attn_norm"),
    {"self_attn.qkv_proj", "attn_qkv", EXTENT_QKV, EXTENT_WIDTH, .flags = 0},
    {"self_attn.o_proj", "attn_output", EXTENT_WIDTH, EXTENT_QUERIES, .flags = 0},
    NORM("post_attention_layernorm", "ffn_norm"),
    {"mlp.gate_up_proj", "ffn_up", EXTENT_GATE_AND_UP, EXTENT_WIDTH, .flags = 0},
    {"mlp.down_proj", "ffn_down", EXTENT_WIDTH, EXTENT_FFN, .flags = 0},
    {0},
},
gpt_oss_layer[] = {
    ATTENTION(RULE_HAS_BIAS, RULE_HAS_BIAS),
    {"self_attn.sinks", "attn_sinks", EXTENT_NONE, EXTENT_HEADS, .flags = RULE_HAS_NO_SUFFIX},
    NORM("post_attention_layernorm", "post_attention_norm"),
    {"mlp.router", "ffn_gate_inp", EXTENT_EXPERTS, EXTENT_WIDTH,
     .flags = RULE_STAYS_F32 | RULE_HAS_BIAS},
    {0},
};

#define GEMMA3(own_model_type, own_class_name)                                                     \
    {own_model_type, own_class_name, "gemma3", FAMILY_LIKE_GEMMA | FAMILY_OFFSETS_NORMS,           \
     {attention, head_norms, gemma_norms, ffn}, .window_period = 6,                                \
     .defaults = JSON({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,       \
                       "num_hidden_layers": 26, "num_attention_heads": 8,                          \
                       "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,    \
                       "max_position_embeddings": 131072, "sliding_window": 4096,                  \
                       "rope_theta": 1e6, "rope_local_base_freq": 1e4}),                           \
     .accepted = JSON({"hidden_activation": ["gelu_pytorch_tanh"], "attention_bias": [false],      \
                       "attn_logit_softcapping": [null], "use_bidirectional_attention": [false]})}

static const struct expert_names qwen_experts = {
    .list = "mlp.experts", .gate = "gate_proj", .up = "up_proj", .down = "down_proj"};

#define HYBRID (FAMILY_HAS_DELTA_NETS | FAMILY_OFFSETS_NORMS | FAMILY_ROTATES_PART)
#define TILED (HYBRID | FAMILY_TILES_VALUE_HEADS | FAMILY_HAS_ROPE_SECTIONS | FAMILY_KEEPS_NEXTN)
#define HYBRID_DEFAULTS(...)                                                                       \
    JSON({"max_position_embeddings": 32768, "head_dim": 256, "partial_rotary_factor": 0.25,        \
          "full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_num_key_heads": 16,   \
          "linear_num_value_heads": 32, "linear_key_head_dim": 128, "linear_value_head_dim": 128,  \
          __VA_ARGS__})
#define QWEN35(own_model_type, own_class_name)                                                     \
    {own_model_type, own_class_name, "qwen35", TILED, {gated_attention, hybrid_norms, ffn},        \
     .defaults = HYBRID_DEFAULTS("num_key_value_heads": 4),                                        \
     .accepted = JSON({"hidden_act": ["silu", "swish"], "attention_bias": [false]})}
#define QWEN35_MOE(own_model_type, own_class_name)                                                 \
    {own_model_type, own_class_name, "qwen35moe", TILED | FAMILY_HAS_SHARED_EXPERT,                \
     {gated_attention, hybrid_norms, router, shared_expert},                                       \
     &qwen_experts, "moe_intermediate_size",                                                       \
     .defaults = HYBRID_DEFAULTS("num_key_value_heads": 2, "num_experts_per_tok": 8),              \
     .accepted = JSON({"hidden_act": ["silu", "swish"], "attention_bias": [false]})}

static const struct family families[] = {
    {"llama", "LlamaForCausalLM", "llama", FAMILY_REORDERS_ROPE | FAMILY_TAKES_DIVISORS,
     {llama_attention, ffn_norm, llama_ffn},
     .defaults = JSON({"max_position_embeddings": 2048}),
     .accepted = JSON({"hidden_act": ["silu", "swish"]})},

    {"mistral", "MistralForCausalLM", "llama",
     FAMILY_REORDERS_ROPE | FAMILY_TAKES_DIVISORS | FAMILY_MAY_SLIDE,
     {llama_attention, ffn_norm, llama_ffn},
     .defaults = JSON({"max_position_embeddings": 131072, "sliding_window": 4096}),
     .accepted = JSON({"hidden_act": ["silu", "swish"]})},

    {"qwen2", "Qwen2ForCausalLM", "qwen2",
     FAMILY_HEADS_FILL_WIDTH | FAMILY_MAY_SLIDE | FAMILY_SLIDES_LATE,
     {attention, ffn_norm, ffn},
     .defaults = JSON({"max_position_embeddings": 32768, "use_sliding_window": false,
                       "sliding_window": 4096, "max_window_layers": 28}),
     .accepted = JSON({"hidden_act": ["silu", "swish"]})},

    {"qwen3", "Qwen3ForCausalLM", "qwen3", FAMILY_MAY_SLIDE | FAMILY_SLIDES_LATE,
     {attention, head_norms, ffn_norm, ffn},
     .defaults = JSON({"max_position_embeddings": 32768, "use_sliding_window": false,
                       "sliding_window": 4096, "max_window_layers": 28, "head_dim": 128}),
     .accepted = JSON({"hidden_act": ["silu", "swish"], "attention_bias": [false]})},

    {"qwen3_moe", "Qwen3MoeForCausalLM", "qwen3moe", FAMILY_MAY_SLIDE,
     {attention, head_norms, ffn_norm, router},
     &qwen_experts, "moe_intermediate_size",
     .defaults = JSON({"max_position_embeddings": 32768, "use_sliding_window": false,
                       "sliding_window": 4096, "num_experts_per_tok": 8, "norm_topk_prob": false}),
     .accepted = JSON({"hidden_act": ["silu", "swish"], "attention_bias": [false],
                       "norm_topk_prob": [true], "decoder_sparse_step": [1],
                       "mlp_only_layers": [[]]})},

    QWEN35("qwen3_5_text", "Qwen3_5ForCausalLM"),
    QWEN35("qwen3_5", "Qwen3_5ForConditionalGeneration"),
    QWEN35_MOE("qwen3_5_moe_text", "Qwen3_5MoeForCausalLM"),
    QWEN35_MOE("qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration"),

    {"qwen3_next", "Qwen3NextForCausalLM", "qwen3next", HYBRID | FAMILY_HAS_SHARED_EXPERT,
     {gated_attention, hybrid_norms, router, shared_expert},
     &qwen_experts, "moe_intermediate_size",
     .defaults = HYBRID_DEFAULTS("num_key_value_heads": 2, "num_experts_per_tok": 10),
     .accepted = JSON({"hidden_act": ["silu", "swish"], "attention_bias": [false],
                       "norm_topk_prob": [true], "decoder_sparse_step": [1],
                       "mlp_only_layers": [[]]})},

    {"mixtral", "MixtralForCausalLM", "llama",
     FAMILY_REORDERS_ROPE | FAMILY_TAKES_DIVISORS | FAMILY_MAY_SLIDE,
     {attention, ffn_norm, router},
     &(const struct expert_names){"block_sparse_moe.experts", "w1", "w3", "w2"},
     "intermediate_size",
     .defaults = JSON({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
                       "num_experts_per_tok": 2}),
     .accepted = JSON({"hidden_act": ["silu", "swish"]})},

    {"ernie4_5", "Ernie4_5ForCausalLM", "ernie4_5", 0,
     {attention, ffn_norm, ffn},
     .defaults = JSON({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 5e5,
                       "head_dim": 128}),
     .accepted = JSON({"hidden_act": ["silu", "swish"], "use_bias": [false]})},

    GEMMA3("gemma3_text", "Gemma3ForCausalLM"),
    GEMMA3("gemma3", "Gemma3ForConditionalGeneration"),

    {"phi3", "Phi3ForCausalLM", "phi3",
     FAMILY_TAKES_LONGROPE | FAMILY_ROTATES_PART | FAMILY_HEADS_FILL_WIDTH | FAMILY_MAY_SLIDE,
     {phi3_layer},
     .defaults = JSON({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
                       "rms_norm_eps": 1e-5}),
     .accepted = JSON({"hidden_act": ["silu", "swish"]})},

    {"gpt_oss", "GptOssForCausalLM", "gpt-oss",
     FAMILY_NEEDS_OUTPUT | FAMILY_TRANSPOSES_EXPERTS,
     {gpt_oss_layer}, .expert_width_key = "intermediate_size", .window_period = 2,
     .defaults = JSON({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "head_dim": 64,
                       "sliding_window": 128, "num_experts_per_tok": 4, "rope_theta": 1.5e5,
                       "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                                           "original_max_position_embeddings": 4096}}),
     .accepted = JSON({"swiglu_limit": [7], "swiglu_alpha": [1.702], "attention_bias": [true]})},
};
/* clang-format on */

const struct family *family_find(const json_t *config, struct error *err) {
    const char *model_type = folder_text(config, "model_type");
    const char *class_name =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    const char *name = *model_type || !class_name ? model_type : class_name;
    struct buffer supported = {0};
    const struct family *found = NULL;
    for (const struct family *family = families; family < families + COUNT_OF(families); family++) {
        if (strcmp(name, family->model_type) == 0 || strcmp(name, family->class_name) == 0)
            found = family;
        buffer_printf(&supported, "%s%s", supported.size ? ", " : "", family->model_type);
    }
    if (!found)
        error_set(err,
                  "the model_type \"%s\" cannot be converted; these can: %s. Look for a GGUF "
                  "version of the model",
                  gguf_quote_text(name).text, buffer_text(&supported));
    buffer_free(&supported);
    return found;
}
