/* Gemma 3's text model: five windowed layers to each global one, and a norm after each block. */
#include <math.h>

#include "engine/arch/blocks.h"

enum { WINDOW_PERIOD = 6, WINDOW_ROPE_BASE = 10000, LAYERS_OF_27B = 62 };

static bool adjust(struct model *model, struct error *err) {
    const struct model_info *info = &model->info;
    double cap = 0;
    if (!model_get_number(model, "final_logit_softcapping", 0, 1e9, &cap, err))
        return false;
    model->logit_cap = (float)cap;
    model->embedding_scale = sqrtf((float)info->width);
    if (info->n_layers == LAYERS_OF_27B) /* its scale is in no key */
        model->score_scale = 1 / sqrtf((float)info->width / (float)info->n_heads);
    return model_read_window(model, 0, WINDOW_PERIOD, err) &&
           model_read_window_rope(model, WINDOW_ROPE_BASE, err);
}

static uint32_t add_normalised(struct builder *b, uint32_t x, uint32_t part, const char *norm) {
    return build_add(b, x, build_norm(b, build_reduce(b, part, x), norm, b->model->info.width));
}

static uint32_t layer(struct builder *b, uint32_t x) {
    const uint32_t attended = block_attention(b, x, "attn_norm");
    x = add_normalised(b, build_pick(b, x), attended, "post_attention_norm");
    return add_normalised(b, x, block_ffn(b, x, "ffn_norm"), "post_ffw_norm");
}

const struct architecture gemma3_architecture = {
    .name = "gemma3",
    .pairing = ROPE_HALVES,
    .activation = ACTIVATION_GELU,
    .traits = HAS_DENSE_FFN | HAS_HEAD_NORMS,
    .adjust = adjust,
    .layer = layer,
};
