/* The architectures. Those that differ from llama in more than traits have a file in models/. */
#include "engine/arch/architectures.h"

#include "engine/arch/blocks.h"

extern const struct architecture bert_architecture, deepseek2_architecture, deepseek4_architecture,
    gemma3_architecture, gemma4_architecture, glm4moe_architecture, glm5_next_architecture,
    glm5next_architecture, glm_dsa_architecture, gpt_oss_architecture, minimax_m2_architecture,
    mistral3_architecture, qwen35_architecture, qwen35moe_architecture, qwen3next_architecture,
    qwen4exp_architecture;

static uint32_t llama_layer(struct builder *b, uint32_t x) {
    return block_layer(b, x, block_attention, "ffn_norm");
}

#define LIKE_LLAMA(own_name, own_pairing, ...)                                    \
    &(const struct architecture) {                                                \
        own_name, own_pairing, ACTIVATION_SILU, __VA_ARGS__, .layer = llama_layer \
    }

static const struct architecture *const architectures[] = {
    LIKE_LLAMA("llama", ROPE_ADJACENT,
               HAS_DENSE_FFN | HAS_EXPERTS | HAS_ROPE_FACTORS | HAS_LAYER_BIASES),
    LIKE_LLAMA("qwen2", ROPE_HALVES, HAS_DENSE_FFN | HAS_OUTPUT_BIAS | HAS_DORMANT_WINDOW),
    LIKE_LLAMA("qwen3", ROPE_HALVES, HAS_DENSE_FFN | HAS_HEAD_NORMS | HAS_DORMANT_WINDOW,
               .unused_tensors = PATTERNS("cls.output.weight")),
    LIKE_LLAMA("qwen3moe", ROPE_HALVES, HAS_EXPERTS | HAS_HEAD_NORMS | HAS_DORMANT_WINDOW),
    &qwen35_architecture,
    &qwen35moe_architecture,
    &qwen3next_architecture,
    &qwen4exp_architecture,
    LIKE_LLAMA("ernie4_5", ROPE_ADJACENT, HAS_DENSE_FFN | HAS_LAYER_BIASES),
    LIKE_LLAMA("phi3", ROPE_HALVES, HAS_DENSE_FFN | HAS_FUSED_GATE | HAS_ROPE_FACTORS),
    &gemma3_architecture,
    &gemma4_architecture,
    &gpt_oss_architecture,
    &mistral3_architecture,
    &deepseek2_architecture,
    &deepseek4_architecture,
    &glm4moe_architecture,
    &glm_dsa_architecture,
    &glm5_next_architecture,
    &glm5next_architecture,
    &minimax_m2_architecture,
    &bert_architecture,
    NULL,
};

const struct architecture *architecture_find(struct gguf_string name, struct error *err) {
    for (size_t i = 0; architectures[i]; i++)
        if (gguf_string_is(name, architectures[i]->name))
            return architectures[i];
    struct buffer names = {0};
    for (size_t i = 0; architectures[i]; i++)
        buffer_printf(&names, "%s%s", i ? ", " : "", architectures[i]->name);
    error_set(err, "the architecture \"%s\" is not supported (the supported ones are %s)",
              gguf_quote(name).text, buffer_text(&names));
    buffer_free(&names);
    return NULL;
}
