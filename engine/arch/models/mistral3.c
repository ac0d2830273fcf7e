/* Ministral 3 and Devstral 2: llama, with queries that grow beyond the original context. */
#include <math.h>

#include "engine/arch/blocks.h"

#define YARN_MULTIPLIER "rope.scaling.yarn_log_multiplier"
#define SLOPE "attention.temperature_scale"

/* The published multiplier of 1 leaves YaRN no magnitude. */
static bool adjust(struct model *model, struct error *err) {
    double multiplier = 0;
    if (!model_get_number(model, YARN_MULTIPLIER, 0, 1e3, &multiplier, err))
        return false;
    const double growth = 0.1 * log(model->yarn_factor);
    model_set_yarn_magnitude(model, (1 + growth) / (1 + multiplier * growth));
    return model_get_float(model, SLOPE, 0, 1e3, &model->temperature_slope, err);
}

static uint32_t attention(struct builder *b, uint32_t x) {
    const struct model *model = b->model;
    uint32_t qkv[3];
    block_qkv(b, x, qkv);
    uint32_t q = build_rope(b, qkv[0]);
    const uint32_t k = build_rope(b, qkv[1]);
    if (model->temperature_slope > 0)
        q = build_op(b, (struct op){OP_TEMPERATURE,
                                    {q},
                                    .temperature = {.slope = model->temperature_slope,
                                                    .period = model->original_context}});
    return block_heads_out(b, build_pick(b, build_attention(b, q, k, qkv[2])),
                           b->spec.attention.head_size);
}

static uint32_t layer(struct builder *b, uint32_t x) {
    return block_layer(b, x, attention, "ffn_norm");
}

const struct architecture mistral3_architecture = {
    .name = "mistral3",
    .pairing = ROPE_ADJACENT,
    .activation = ACTIVATION_SILU,
    .traits = HAS_DENSE_FFN | HAS_EXPERTS | HAS_ROPE_FACTORS | HAS_LAYER_BIASES,
    .keys = PATTERNS(YARN_MULTIPLIER, SLOPE),
    .layer = layer,
    .adjust = adjust,
};
