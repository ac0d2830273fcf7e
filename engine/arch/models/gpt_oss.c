/* gpt-oss: experts with biases, a sink for each head, and a window on every other layer. */
#include "engine/arch/blocks.h"

static uint32_t layer(struct builder *b, uint32_t x) {
    return block_layer(b, x, block_attention, "post_attention_norm");
}

const struct architecture gpt_oss_architecture = {
    .name = "gpt-oss",
    .pairing = ROPE_HALVES,
    .activation = ACTIVATION_CLAMPED,
    .traits = HAS_EXPERTS | HAS_LAYER_BIASES | HAS_SINKS | HAS_UNROUNDED_YARN,
    .window = 128,
    .window_period = 2,
    .layer = layer,
};
