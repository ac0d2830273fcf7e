/* GLM-4.5 to 4.7: plain attention, with DeepSeek's router and shared expert. */
#include "engine/arch/blocks.h"

static uint32_t layer(struct builder *b, uint32_t x) {
    return block_layer(b, x, block_attention, "post_attention_norm");
}

const struct architecture glm4moe_architecture = {
    .name = "glm4moe",
    .pairing = ROPE_HALVES,
    .activation = ACTIVATION_SILU,
    .traits = HAS_DENSE_FFN | HAS_EXPERTS | HAS_SHARED_EXPERT | HAS_BIASED_ROUTER |
              MAY_HAVE_HEAD_NORMS | HAS_NEXTN,
    .routing.gating = GATING_SIGMOID,
    .layer = layer,
};
