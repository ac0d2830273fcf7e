/* The spec of a layer's FFN: dense, or experts with their router. */
#include "engine/model/spec.h"
#include "kernels/numbers.h"

#define SHARED_WIDTH "expert_shared_feed_forward_length"
#define USED_GROUPS "expert_group_used_count"

/* A width that has a key of its own, or else is the FFN's. */
static bool get_width(const struct model *model, const char *key, uint32_t layer, uint32_t *width,
                      struct error *err) {
    return model_get_layer_count(model, model_has_key(model, key) ? key : "feed_forward_length",
                                 layer, MAX_WIDTH, width, err);
}

static bool read_gating(const struct model *model, struct routing *routing, struct error *err) {
    static const char key[] = "expert_gating_func";
    uint32_t number = 0;
    if (!model_get_size(model, key, 4, &number, err))
        return false;
    const uint32_t gatings[] = {routing->gating, GATING_SOFTMAX, GATING_SIGMOID, GATING_COUNT,
                                GATING_ROOT_OF_SOFTPLUS};
    routing->gating = gatings[number];
    return routing->gating < GATING_COUNT ||
           fail(err, "%s is %u, which is not supported", model_key(model, key).text, number);
}

static bool read_groups(const struct model *model, struct ffn_spec *ffn, struct error *err) {
    static const char key[] = "expert_group_count";
    struct routing *routing = &ffn->routing;
    if (!model_get_size(model, key, ffn->n_experts, &routing->n_groups, err))
        return false;
    if (routing->n_groups <= 1) {
        routing->n_groups = routing->n_used_groups = 1;
        return model_get_size(model, USED_GROUPS, 1, &(uint32_t){0}, err);
    }
    if (ffn->n_experts % routing->n_groups != 0)
        return fail(err, "%s is %u, which does not divide the %u experts",
                    model_key(model, key).text, routing->n_groups, ffn->n_experts);
    return model_get_count(model, USED_GROUPS, routing->n_groups, &routing->n_used_groups, err);
}

/* For the groups and the scale, 0 stands for none. */
static bool read_biased_router(const struct model *model, struct ffn_spec *ffn, struct error *err) {
    struct routing *routing = &ffn->routing;
    bool normalises = routing->normalises;
    if (!read_gating(model, routing, err) || !read_groups(model, ffn, err) ||
        !model_get_float(model, "expert_weights_scale", 0, 1e9, &routing->scale, err) ||
        !gguf_get_bool(model->file, model_key(model, "expert_weights_norm").text, &normalises, err))
        return false;
    routing->scale = routing->scale > 0 ? routing->scale : 1;
    routing->normalises = normalises;
    return true;
}

static bool read_shared_experts(const struct model *model, uint32_t layer, struct ffn_spec *ffn,
                                struct error *err) {
    uint32_t count = 0;
    if (!model_has_trait(model, HAS_BIASED_ROUTER) || model_has_key(model, SHARED_WIDTH))
        return get_width(model, SHARED_WIDTH, layer, &ffn->width, err);
    if (!model_get_size(model, "expert_shared_count", MAX_WIDTH / ffn->expert_width, &count, err))
        return false;
    ffn->width = count * ffn->expert_width;
    return true;
}

static bool read_experts(const struct model *model, uint32_t layer, struct ffn_spec *ffn,
                         struct error *err) {
    static const char width_key[] = "expert_feed_forward_length";
    ffn->routing = model->architecture->routing;
    if (!model_get_count(model, "expert_used_count",
                         (uint32_t)min_size(ffn->n_experts, MAX_USED_EXPERTS), &ffn->routing.n_used,
                         err) ||
        !get_width(model, width_key, layer, &ffn->expert_width, err))
        return false;
    if (!model_has_key(model, width_key) &&
        !model_has_trait(model, HAS_DENSE_FFN | HAS_BIASED_ROUTER))
        ffn->expert_width /= ffn->routing.n_used; /* it is that of all used ones */
    if (ffn->expert_width == 0 || (ffn->expert_width | model->info.width) % WEIGHT_ROW_ALIGNMENT)
        return fail(err, "experts of %u by %u are not supported: both must be multiples of %d",
                    ffn->expert_width, model->info.width, WEIGHT_ROW_ALIGNMENT);
    if (ffn->n_experts * max_size(ffn->expert_width, model->info.width) > MAX_STACKED_ROWS)
        return fail(err, "%u experts of %u by %u are not supported: they have over %d rows",
                    ffn->n_experts, ffn->expert_width, model->info.width, MAX_STACKED_ROWS);
    return (!model_has_trait(model, HAS_BIASED_ROUTER) || read_biased_router(model, ffn, err)) &&
           (!model_has_trait(model, HAS_SHARED_EXPERT) ||
            read_shared_experts(model, layer, ffn, err));
}

static bool read_limits(const struct model *model, uint32_t layer, struct ffn_spec *ffn,
                        struct error *err) {
    double limit = 0;
    if (!model_get_layer_number(model, "swiglu_limit", layer, 1e30, &limit, err) ||
        !model_get_layer_number(model, "swiglu_clamp_exp", layer, 1e30, &limit, err))
        return false;
    ffn->expert_limit = (float)limit;
    if (!model_get_layer_number(model, "swiglu_clamp_shexp", layer, 1e30, &limit, err))
        return false;
    ffn->limit = (float)limit;
    return true;
}

bool model_read_ffn(const struct model *model, uint32_t layer, struct ffn_spec *ffn,
                    struct error *err) {
    double n_experts = 0;
    uint32_t n_dense = 0;
    if (!model_get_number(model, "expert_count", !model_has_trait(model, HAS_DENSE_FFN),
                          MAX_EXPERTS, &n_experts, err) ||
        (model_has_trait(model, HAS_BIASED_ROUTER) &&
         !model_get_size(model, "leading_dense_block_count", MAX_LAYERS, &n_dense, err)) ||
        (model_has_trait(model, HAS_LIMITS) && !read_limits(model, layer, ffn, err)))
        return false;
    ffn->n_experts = layer < n_dense ? 0 : (uint32_t)n_experts;
    if (ffn->n_experts && !model_has_trait(model, HAS_EXPERTS))
        return fail(err, "it has %u experts, but a %s model has none", ffn->n_experts,
                    model->info.architecture);
    return ffn->n_experts ? read_experts(model, layer, ffn, err)
                          : model_get_layer_count(model, "feed_forward_length", layer, MAX_WIDTH,
                                                  &ffn->width, err);
}
