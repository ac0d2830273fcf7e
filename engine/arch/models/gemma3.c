/* Gemma 3's text model: five windowed layers to each global one, and a norm after each block. */
#include <math.h>

#include "engine/arch/blocks.h"

enum { LAYERS_OF_27B = 62 };

static bool adjust(struct model *model, struct error *err) {
    (void)err;
    const struct model_info *info = &model->info;
    model->embedding_scale = sqrtf((float)info->width);
    /* No key of the 27B's published files gives its scale. */
    if (info->n_layers != LAYERS_OF_27B || model_has_key(model, "attention.scale"))
        return true;
    for (struct layer_spec *spec = model->layers; spec < model->layers + info->n_layers; spec++)
        spec->attention.score_scale =
            1 / sqrtf((float)info->width / (float)spec->attention.n_heads);
    return true;
}

static uint32_t layer(struct builder *b, uint32_t x) {
    const uint32_t attended = block_run(b, x, "attn_norm", AXIS_KV_HEADS, block_attention);
    x = block_add_normalised(b, build_pick(b, x), attended, "post_attention_norm");
    return block_add_normalised(b, x, block_run(b, x, "ffn_norm", AXIS_FFN, block_ffn),
                                "post_ffw_norm");
}

const struct architecture gemma3_architecture = {
    .name = "gemma3",
    .pairing = ROPE_HALVES,
    .activation = ACTIVATION_GELU,
    .traits = HAS_DENSE_FFN | HAS_HEAD_NORMS | HAS_STRETCHED_CONTEXT | HAS_VISION_TENSORS,
    .window_period = 6,
    .window_rope_base = 10000,
    .adjust = adjust,
    .layer = layer,
};
