#include "engine/convert/blocks/mixture.h"

#include "engine/convert/blocks/dense.h"
#include "engine/convert/blocks/experts.h"

static bool count_dense_layers(struct mixture *mixture, const struct config *config,
                               struct error *err) {
    enum { DENSE, SPARSE };
    uint8_t kinds[CONFIG_MAX_LAYERS];
    if (!folder_member(config->json, "mlp_layer_types"))
        return config_get_count(config->json, "first_k_dense_replace", &mixture->n_dense_layers,
                                err);
    if (!config_get_kinds(config, "mlp_layer_types", (const char *const[]){"dense", "sparse", NULL},
                          kinds, err))
        return false;
    for (size_t layer = 0; layer < config->n_layers; layer++)
        if (kinds[layer] == DENSE && mixture->n_dense_layers++ < layer)
            return fail(err,
                        "mlp_layer_types makes layer %zu dense, but GGUF holds dense layers only "
                        "before the sparse ones",
                        layer);
    return true;
}

static bool read_groups(struct mixture *mixture, const struct config *config, struct error *err) {
    mixture->n_groups = mixture->n_used_groups = 1;
    if (folder_text_is(config->json, "topk_method", "greedy"))
        return true;
    if (!config_get_size(config->json, "n_group", &mixture->n_groups, err) ||
        !config_get_size(config->json, "topk_group", &mixture->n_used_groups, err))
        return false;
    const size_t n_groups = mixture->n_groups, n_used = mixture->n_used_groups;
    if (n_used == n_groups) { /* llama.cpp refuses to choose all of several */
        mixture->n_groups = mixture->n_used_groups = 1;
        return true;
    }
    const size_t group_size = config->n_experts / n_groups;
    if (config->n_experts % n_groups != 0 || group_size < 2)
        return fail(err, "n_group (%zu) should divide the %zu experts into groups of two or more",
                    n_groups, config->n_experts);
    return (n_used < n_groups && n_used * group_size >= config->n_used_experts) ||
           fail(err, "topk_group (%zu) should be at most n_group, and leave %zu experts to choose",
                n_used, config->n_used_experts);
}

bool mixture_read(struct mixture *mixture, struct config *config, struct error *err) {
    const json_t *json = config->json;
    mixture->scale = 1;
    return config_read_ffn(config, err) &&
           config_read_experts(config, "moe_intermediate_size", err) &&
           count_dense_layers(mixture, config, err) && read_groups(mixture, config, err) &&
           config_get_count(json, "n_shared_experts", &mixture->n_shared, err) &&
           config_get_number(json, "routed_scaling_factor", &mixture->scale, err) &&
           config_get_flag(json, "norm_topk_prob", &mixture->normalises, err);
}

void mixture_plan(const struct mixture *mixture, const struct scope *at, size_t layer) {
    const struct config *config = at->config;
    if (layer < mixture->n_dense_layers) {
        dense_ffn(at, "mlp.", "", config->ffn, BIAS_NONE);
        return;
    }
    experts_plan_router(at, "mlp.gate");
    if (mixture->gating != GATING_SOFTMAX)
        scope_vector(at, "mlp.gate.e_score_correction_bias", "exp_probs_b.bias", config->n_experts);
    experts_plan(at, "mlp.experts.");
    if (mixture->n_shared)
        dense_ffn(at, "mlp.shared_experts.", "_shexp", mixture->n_shared * config->expert_ffn,
                  BIAS_NONE);
}

void mixture_add_keys(const struct mixture *mixture, struct keys *keys) {
    keys_add_size(keys, "leading_dense_block_count", mixture->n_dense_layers);
    keys_add_size(keys, "expert_shared_count", mixture->n_shared);
    keys_add_size(keys, "expert_group_count", mixture->n_groups);
    keys_add_size(keys, "expert_group_used_count", mixture->n_used_groups);
    keys_add_size(keys, "expert_gating_func", mixture->gating);
    keys_add_number(keys, "expert_weights_scale", mixture->scale);
    keys_add_flag(keys, "expert_weights_norm", mixture->normalises);
    if (mixture->limit == 0)
        return;
    float limits[CONFIG_MAX_LAYERS];
    for (size_t block = 0; block < keys->n_blocks; block++)
        limits[block] = (float)mixture->limit;
    keys_add_array(keys, "swiglu_clamp_exp", GGUF_F32, limits, keys->n_blocks);
    keys_add_array(keys, "swiglu_clamp_shexp", GGUF_F32, limits, keys->n_blocks);
}

void mixture_plan_nextn_parts(const struct scope *at) {
    const size_t width = at->config->width, n_vocab = at->config->n_vocab;
    scope_matrix(at, "eh_proj", "nextn.eh_proj", width, 2 * width);
    scope_norm(at, "enorm", "nextn.enorm", width);
    scope_norm(at, "hnorm", "nextn.hnorm", width);
    if (scope_has(at, "shared_head.norm", ".weight"))
        scope_norm(at, "shared_head.norm", "nextn.shared_head_norm", width);
    if (scope_has(at, "embed_tokens", ".weight"))
        scope_matrix(at, "embed_tokens", "nextn.embed_tokens", n_vocab, width);
    if (scope_has(at, "shared_head.head", ".weight"))
        scope_matrix(at, "shared_head.head", "nextn.shared_head_head", n_vocab, width);
}

void mixture_try_nextn(const struct scope *root, void (*plan)(const struct scope *at)) {
    const struct tensor_name name = tensor_name("layers.%zu.", root->config->n_layers);
    const struct scope layer = scope_within(root, name.text, "");
    /* Without any of these, it is a layer that config.json fails to count. */
    if (scope_has(&layer, "eh_proj|enorm|hnorm", ".weight"))
        scope_try_nextn(root, name.text, plan);
}
