/* DeepSeek V2, V3 and R1, Kimi K2 and GLM-4.7-Flash: latent attention, and experts after some dense
 * layers. GLM-5 (glm-dsa) is the same, with an indexer that picks the positions to attend to. */
#include <math.h>

#include "engine/arch/indexer.h"
#include "engine/arch/latent.h"
#include "kernels/numbers.h"

#define YARN_MULTIPLIER "rope.scaling.yarn_log_multiplier"

enum { CONTEXT_OF_GLM_5_2 = 1 << 20 };

/* Models whose first files lack keys of their routers. */
static const struct known_router {
    uint32_t width, n_experts, n_vocab;
    uint32_t gating, n_groups, n_used_groups;
} known_routers[] = {
    {5120, 160, 102400, GATING_SOFTMAX, 8, 3}, /* DeepSeek V2 */
    {7168, 256, 129280, GATING_SIGMOID, 8, 4}, /* V3 and R1 */
    {2048, 64, 154880, GATING_SIGMOID, 1, 1},  /* GLM-4.7-Flash */
};

static void complete_router(const struct model *model, struct ffn_spec *ffn) {
    const struct gguf_tensor *embedding = gguf_find_tensor(model->file, "token_embd.weight");
    for (size_t i = 0; embedding && i < COUNT_OF(known_routers); i++) {
        const struct known_router *known = &known_routers[i];
        if (known->width != model->info.width || known->n_experts != ffn->n_experts ||
            known->n_vocab != embedding->dims[1])
            continue;
        if (!model_has_key(model, "expert_gating_func"))
            ffn->routing.gating = known->gating;
        if (!model_has_key(model, "expert_group_count")) {
            ffn->routing.n_groups = known->n_groups;
            ffn->routing.n_used_groups = known->n_used_groups;
        }
    }
}

/* With its multiplier, YaRN sharpens the whole score instead of the rotary part. */
static bool read_sharpening(const struct model *model, double *sharpening, struct error *err) {
    double multiplier = 0, factor = 1;
    struct gguf_string type = {"", 0};
    if (!model_get_number(model, YARN_MULTIPLIER, 0, 1e3, &multiplier, err) ||
        !model_get_number(model, "rope.scaling.factor", 0, 1e9, &factor, err) ||
        !gguf_get_string(model->file, model_key(model, "rope.scaling.type").text, &type, err))
        return false;
    *sharpening = gguf_string_is(type, "yarn") && factor > 1 ? 1 + multiplier * log(factor) : 1;
    return true;
}

static bool read_attention(const struct model *model, uint32_t layer, struct layer_spec *spec,
                           struct error *err) {
    double sharpening;
    complete_router(model, &spec->ffn);
    if (!latent_read_spec(model, layer, &spec->attention, err) ||
        !read_sharpening(model, &sharpening, err))
        return false;
    spec->attention.score_scale *= (float)(sharpening * sharpening);
    return true;
}

/* GLM-5.2's first files do not say which layers index. */
static bool read_sparse_attention(const struct model *model, uint32_t layer,
                                  struct layer_spec *spec, struct error *err) {
    const bool indexes =
        model->info.trained_context < CONTEXT_OF_GLM_5_2 || layer < 2 || layer % 4 == 2;
    return read_attention(model, layer, spec, err) &&
           indexer_read(model, layer, 1, true, &spec->attention, err) &&
           indexer_read_borrowing(model, layer, indexes, &spec->attention, err);
}

static bool adjust(struct model *model, struct error *err) {
    double sharpening;
    if (!read_sharpening(model, &sharpening, err))
        return false;
    if (sharpening > 1)
        model_set_yarn_magnitude(model, 1);
    return indexer_add_lanes(model, err);
}

static uint32_t layer(struct builder *b, uint32_t x) {
    return block_layer(b, x, latent_attention, "ffn_norm");
}

#define LIKE_DEEPSEEK                                                                          \
    .pairing = ROPE_ADJACENT, .activation = ACTIVATION_SILU,                                   \
    .traits = HAS_DENSE_FFN | HAS_EXPERTS | HAS_SHARED_EXPERT | HAS_BIASED_ROUTER | HAS_NEXTN, \
    .layer = layer, .adjust = adjust

const struct architecture deepseek2_architecture = {
    .name = "deepseek2",
    LIKE_DEEPSEEK,
    .keys = PATTERNS(LATENT_KEYS, YARN_MULTIPLIER),
    .unused_tensors = PATTERNS("blk.*.attn_kv_b.weight"), /* beside its two halves */
    .routing.gating = GATING_SOFTMAX,
    .read_mixer = read_attention,
};

const struct architecture glm_dsa_architecture = {
    .name = "glm-dsa",
    LIKE_DEEPSEEK,
    .keys = PATTERNS(LATENT_KEYS, YARN_MULTIPLIER, INDEXER_KEYS, INDEXING_LAYERS),
    .unused_tensors = PATTERNS("blk.*.attn_kv_b.weight", "blk.*.indexer.*"),
    .routing.gating = GATING_SIGMOID,
    .read_mixer = read_sparse_attention,
};
