/* GLM-5.3-Flash: DeepSeek V4's residual streams around delta nets whose key channels each have a
 * decay of their own. Every fourth layer has sparse latent attention instead. Nothing turns. */
#include <stdio.h>

#include "engine/arch/indexer.h"
#include "engine/arch/latent.h"
#include "engine/arch/sinkhorn.h"
#include "kernels/delta.h"

#define POOL "attention.indexer.kpool"
#define OLDER_POOL "attention.indexer.block_size"

/* Early converters spelt some keys in another way. */
static const char *either(const struct model *model, const char *key, const char *older_key) {
    return !model_has_key(model, key) && model_has_key(model, older_key) ? older_key : key;
}

static bool read_delta_net(const struct model *model, uint32_t layer, struct delta_spec *spec,
                           struct error *err) {
    double n_taps = 0;
    if (!model_get_layer_count(model, "attention.head_count", layer, MAX_HEADS, &spec->n_key_heads,
                               err) ||
        !model_get_count(model, either(model, "kda.head_dim", "ssm.state_size"), MAX_WIDTH,
                         &spec->key_size, err) ||
        !model_get_number(model, "ssm.conv_kernel", 2, MAX_TAPS, &n_taps, err) ||
        !model_get_float(model, either(model, "kda.gate_lower_bound", "ssm.gate_lower_bound"), -1e3,
                         -1e-3, &spec->floor, err))
        return false;
    spec->n_taps = (uint32_t)n_taps;
    spec->n_value_heads = spec->n_key_heads;
    spec->value_size = spec->key_size;
    spec->gate = MODULATE_SIGMOID;
    return model_check_head_size(spec->key_size, err);
}

/* Where the KV heads are not listed for each layer, its tensors tell its kind. */
static bool read_mixer(const struct model *model, uint32_t layer, struct layer_spec *spec,
                       struct error *err) {
    char rates[32];
    snprintf(rates, sizeof rates, "blk.%u.ssm_a", layer);
    bool attends = !gguf_find_tensor(model->file, rates);
    uint32_t ratio = 0;
    if (!model_get_layer_flag(model, "attention.head_count_kv", layer, &attends, err))
        return false;
    if (!attends && layer < model->info.n_layers)
        return read_delta_net(model, layer, &spec->delta, err);
    return latent_read_spec(model, layer, &spec->attention, err) &&
           model_get_count(model, either(model, POOL, OLDER_POOL), MAX_RATIO, &ratio, err) &&
           indexer_read(model, layer, ratio, false, &spec->attention, err) &&
           indexer_read_borrowing(model, layer, true, &spec->attention, err);
}

static bool adjust(struct model *model, struct error *err) {
    return sinkhorn_read(model, err) && indexer_add_lanes(model, err);
}

/* From the size of one head to this share's channels. */
static uint32_t widen(struct builder *b, uint32_t narrow, const char *name) {
    const struct delta_spec *spec = &b->spec.delta;
    return build_matmul(b, narrow,
                        matrix_of_units(name, spec->n_key_heads, b->parts[AXIS_RECURRENT_HEADS],
                                        spec->key_size, spec->key_size));
}

/*  q, k, v = silu(convolution(attn_q x)), and so on      alpha = ssm_f_b ssm_f_a x
 *  o = delta_rule(q, k, v, sigmoid(ssm_beta x), exp(floor sigmoid(-ssm_a (alpha + ssm_dt))))
 *  y = attn_output (norm(o) * sigmoid(ssm_g_b ssm_g_a x))  */
static uint32_t delta_net(struct builder *b, uint32_t x) {
    static const char *const matrices[] = {"attn_q", "attn_k", "attn_v"};
    static const char *const convolutions[] = {"ssm_conv1d_q", "ssm_conv1d_k", "ssm_conv1d_v"};
    const struct delta_spec *spec = &b->spec.delta;
    const uint32_t n_heads = spec->n_key_heads, size = spec->key_size, width = b->model->info.width;
    const struct range heads = b->parts[AXIS_RECURRENT_HEADS];
    const struct channels channels = {.total = n_heads * size, .own = range_times(heads, size)};
    uint32_t inputs[5];
    b->axis = AXIS_NONE;
    const uint32_t forgetting = build_matmul(b, x, matrix_of("ssm_f_a", size, width));
    const uint32_t gating = build_matmul(b, x, matrix_of("ssm_g_a", size, width));
    b->axis = AXIS_RECURRENT_HEADS;
    inputs[DELTA_BETAS] = build_matmul(b, x, matrix_by_rows(b, "ssm_beta", n_heads, heads, 1));
    for (size_t i = 0; i < 3; i++)
        inputs[i] = build_matmul(b, x, matrix_by_rows(b, matrices[i], n_heads, heads, size));
    for (size_t i = 0; i < 3; i++)
        inputs[i] = build_convolve(b, inputs[i], convolutions[i], channels,
                                   (struct taps){.count = spec->n_taps});
    inputs[DELTA_ALPHAS] = widen(b, forgetting, "ssm_f_b");
    uint32_t o = build_norm(b, build_delta_net(b, inputs, heads, false), "ssm_norm", size);
    o = build_modulate(b, o, spec->gate, widen(b, gating, "ssm_g_b"));
    return build_matmul(b, build_pick(b, o),
                        matrix_by_columns(b, "attn_output", n_heads, heads, size));
}

/* A nextn head has no streams. */
static uint32_t layer(struct builder *b, uint32_t x) {
    if (builder_is_in_nextn(b))
        return block_layer(b, x, latent_attention, "ffn_norm");
    return b->spec.attention.n_heads ? sinkhorn_layer(b, x, AXIS_KV_HEADS, latent_attention)
                                     : sinkhorn_layer(b, x, AXIS_RECURRENT_HEADS, delta_net);
}

static uint32_t finish(struct builder *b, uint32_t x) {
    return block_final_norm(b, builder_is_in_nextn(b) ? x : sinkhorn_collapse(b, x, NULL));
}

static const char *const keys[] = {
    LATENT_KEYS,
    INDEXER_KEYS,
    SINKHORN_KEYS,
    POOL,
    OLDER_POOL,
    INDEXING_LAYERS,
    "attention.indexer.index_share_mtp", /* it would only save a head some work */
    "kda.head_dim",
    "kda.gate_lower_bound",
    NULL};

#define GLM5_NEXT(own_name)                                                             \
    {                                                                                   \
        .name = (own_name), .activation = ACTIVATION_SILU,                              \
        .traits = HAS_DENSE_FFN | HAS_EXPERTS | HAS_SHARED_EXPERT | HAS_BIASED_ROUTER | \
                  HAS_LIMITS | HAS_NO_ROPE | HAS_NEXTN,                                 \
        .keys = keys, .unused_tensors = PATTERNS("blk.*.indexer*"),                     \
        .routing.gating = GATING_SIGMOID, .layer = layer, .finish = finish,             \
        .read_mixer = read_mixer, .adjust = adjust                                      \
    }

const struct architecture glm5_next_architecture = GLM5_NEXT("glm5-next");
const struct architecture glm5next_architecture = GLM5_NEXT("glm5next"); /* in the first files */
