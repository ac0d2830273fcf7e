/* gpt-oss: experts with biases, a sink for each head, and a window on every other layer. */
#include "engine/arch/blocks.h"

enum { WINDOW = 128, WINDOW_PERIOD = 2 };

static bool adjust(struct model *model, struct error *err) {
    return model_read_window(model, WINDOW, WINDOW_PERIOD, err);
}

static uint32_t layer(struct builder *b, uint32_t x) {
    return block_layer(b, x, "post_attention_norm");
}

const struct architecture gpt_oss_architecture = {
    .name = "gpt-oss",
    .pairing = ROPE_HALVES,
    .activation = ACTIVATION_CLAMPED,
    .traits = HAS_EXPERTS | HAS_LAYER_BIASES | HAS_SINKS,
    .adjust = adjust,
    .layer = layer,
};
