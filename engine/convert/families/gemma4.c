/* Gemma 4: dense, with experts beside each dense FFN, or with per-layer inputs and shared caches.
 * Its assistants, which draft for it, are models whose layers all share a cache. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/convert/blocks/dense.h"
#include "engine/convert/blocks/experts.h"
#include "engine/convert/keys.h"

enum { USUAL_PERIOD = 6 };
enum kind { FULL, WINDOWED, KIND_COUNT };

/* A divisor of a pair's speed that stops it. */
#define UNROTATED 1e30F

struct gemma4 {
    uint8_t kinds[CONFIG_MAX_LAYERS];
    struct heads {
        size_t size, n_kv;
    } heads[KIND_COUNT];
    size_t n_sharing;    /* the last layers, which read the cache of an earlier one */
    size_t input_size;   /* of each layer's own input; 0 for none */
    size_t target_width; /* of the model that an assistant drafts for; otherwise 0 */
    bool has_experts, has_wide_sharing_ffn;
    bool keys_are_values; /* in the full layers */
};

static bool is_sharing(const struct config *config, size_t layer) {
    const struct gemma4 *own = config->own;
    return layer + own->n_sharing >= config->n_layers;
}

static size_t ffn_size(const struct config *config, size_t layer) {
    const struct gemma4 *own = config->own;
    return own->has_wide_sharing_ffn && is_sharing(config, layer) ? 2 * config->ffn : config->ffn;
}

static bool read_kinds(struct config *config, struct error *err) {
    static const char *const names[] = {"full_attention", "sliding_attention", NULL};
    struct gemma4 *own = config->own;
    for (size_t layer = 0; layer < config->n_layers; layer++)
        own->kinds[layer] = (layer + 1) % USUAL_PERIOD == 0 ? FULL : WINDOWED;
    if (!config_get_kinds(config, "layer_types", names, own->kinds, err) ||
        !config_get_count(config->json, "num_kv_shared_layers", &own->n_sharing, err))
        return false;
    own->kinds[config->n_layers - 1] = FULL; /* as transformers insists */
    if (own->target_width) {
        own->n_sharing = config->n_layers;
        return true;
    }
    bool has_cache[KIND_COUNT] = {false};
    for (size_t layer = 0; layer < config->n_layers; layer++) {
        has_cache[own->kinds[layer]] |= !is_sharing(config, layer);
        if (!has_cache[own->kinds[layer]])
            return fail(err, "num_kv_shared_layers leaves layer %zu no earlier %s layer to read",
                        layer, names[own->kinds[layer]]);
    }
    return true;
}

/* transformers saves the full layers' heads in an object, by the layers' numbers. */
static bool read_listed_heads(struct config *config, json_t *listed, struct error *err) {
    struct gemma4 *own = config->own;
    const json_t *entries[CONFIG_MAX_LAYERS] = {NULL};
    const char *number;
    const json_t *entry;
    json_object_foreach(listed, number, entry) {
        const size_t layer = strtoul(number, NULL, 10);
        const size_t n_known = (size_t)(json_object_get(entry, "head_dim") != NULL) +
                               (json_object_get(entry, "num_key_value_heads") != NULL);
        if (layer >= config->n_layers || json_object_size(entry) > n_known)
            return fail(err, "it may hold only layers' head_dim and num_key_value_heads");
        entries[layer] = entry;
    }
    for (size_t layer = config->n_layers; layer-- > 0;) {
        struct heads heads = own->heads[WINDOWED];
        if (!config_get_size(entries[layer], "head_dim", &heads.size, err) ||
            !config_get_size(entries[layer], "num_key_value_heads", &heads.n_kv, err))
            return false;
        if (layer == config->n_layers - 1)
            own->heads[FULL] = heads;
        if (memcmp(&heads, &own->heads[own->kinds[layer]], sizeof heads) != 0)
            return fail(err, "layer %zu differs from the others of its kind", layer);
    }
    return true;
}

static bool read_heads(struct config *config, struct error *err) {
    struct gemma4 *own = config->own;
    const json_t *json = config->json;
    json_t *listed = folder_member(json, "per_layer_config");
    if (!config_read_heads(config, err) ||
        !config_get_flag(json, "attention_k_eq_v", &own->keys_are_values, err))
        return false;
    struct heads *full = &own->heads[FULL];
    *full = own->heads[WINDOWED] =
        (struct heads){.size = config->head_size, .n_kv = config->n_kv_heads};
    if (listed && !read_listed_heads(config, listed, err))
        return fail_within(err, "per_layer_config");
    if (!listed && (!config_get_size(json, "global_head_dim", &full->size, err) ||
                    (own->keys_are_values &&
                     !config_get_size(json, "num_global_key_value_heads", &full->n_kv, err))))
        return false;
    config->head_size = full->size;
    if (config->n_heads % full->n_kv != 0)
        return fail(err, "num_attention_heads is not a multiple of num_global_key_value_heads");
    return (full->size % 2 == 0 && full->size <= CONFIG_MAX_HEAD_SIZE) ||
           fail(err, "global_head_dim must be even and at most %d", CONFIG_MAX_HEAD_SIZE);
}

/* A full layer turns only its fastest pairs, at the speeds that they have in the whole head. */
static bool read_rope(struct config *config, struct error *err) {
    const json_t *parameters = folder_member(config->json, "rope_parameters");
    const json_t *full = folder_member(parameters, "full_attention");
    const json_t *windowed = folder_member(parameters, "sliding_attention");
    struct rope_settings *rope = &config->rope;
    const bool is_proportional = folder_text_is(full, "rope_type", "proportional");
    if (!folder_text_is(windowed, "rope_type", "default") ||
        (!is_proportional && !folder_text_is(full, "rope_type", "default")))
        return fail(err, "rope_parameters should give sliding_attention the rope_type default, and "
                         "full_attention that or proportional");
    double share = 1, factor = 1;
    if (!config_get_number(full, "rope_theta", &rope->base, err) ||
        !config_get_number(windowed, "rope_theta", &rope->window_base, err) ||
        (is_proportional && (!config_get_number(full, "partial_rotary_factor", &share, err) ||
                             !config_get_number(full, "factor", &factor, err))))
        return false;
    rope->n_pairs = config->head_size / 2;
    rope->divisors[0].name = "rope_freqs.weight";
    for (size_t pair = 0; pair < rope->n_pairs; pair++)
        rope->divisors[0].values[pair] =
            (double)pair < floor(share * (double)rope->n_pairs) ? (float)factor : UNROTATED;
    return true;
}

static bool read_settings(struct config *config, struct error *err) {
    static const char cap_key[] = "final_logit_softcapping";
    struct gemma4 *own = config->own;
    const json_t *json = config->json;
    return config_read_ffn(config, err) && read_kinds(config, err) && read_heads(config, err) &&
           read_rope(config, err) &&
           config_get_size(json, "sliding_window", &config->window, err) &&
           config_get_count(json, "hidden_size_per_layer_input", &own->input_size, err) &&
           config_get_flag(json, "use_double_wide_mlp", &own->has_wide_sharing_ffn, err) &&
           config_get_flag(json, "enable_moe_block", &own->has_experts, err) &&
           (!own->has_experts || config_read_experts(config, "moe_intermediate_size", err)) &&
           (!folder_member(json, cap_key) ||
            config_get_number(json, cap_key, &config->logit_cap, err));
}

static void plan_attention(const struct scope *layer_scope, size_t layer) {
    const struct scope at = scope_within(layer_scope, "self_attn.", "");
    const struct gemma4 *own = at.config->own;
    const struct heads *heads = &own->heads[own->kinds[layer]];
    const size_t width = at.config->width, queries = at.config->n_heads * heads->size;
    scope_matrix(&at, "q_proj", "attn_q", queries, width);
    scope_norm(&at, "q_norm", "attn_q_norm", heads->size);
    if (is_sharing(at.config, layer)) {
        scope_skip(&at, "k_");
        scope_skip(&at, "v_");
    } else {
        scope_matrix(&at, "k_proj", "attn_k", heads->n_kv * heads->size, width);
        scope_norm(&at, "k_norm", "attn_k_norm", heads->size);
        if (!own->keys_are_values || own->kinds[layer] == WINDOWED)
            scope_matrix(&at, "v_proj", "attn_v", heads->n_kv * heads->size, width);
    }
    scope_matrix(&at, "o_proj", "attn_output", width, queries);
}

static void plan_experts(const struct scope *at) {
    const size_t width = at->config->width;
    scope_norm(at, "post_feedforward_layernorm_1", "post_ffw_norm_1", width);
    scope_norm(at, "pre_feedforward_layernorm_2", "pre_ffw_norm_2", width);
    scope_norm(at, "post_feedforward_layernorm_2", "post_ffw_norm_2", width);
    experts_plan_router(at, "router.proj");
    scope_vector(at, "router.scale", "ffn_gate_inp.scale", width);
    experts_plan_fused(at, "experts.");
    scope_vector(at, "router.per_expert_scale", "ffn_down_exps.scale", at->config->n_experts);
}

static void plan_layer(const struct scope *at, size_t layer) {
    const struct gemma4 *own = at->config->own;
    const size_t width = at->config->width;
    dense_attention_norm(at);
    plan_attention(at, layer);
    scope_norm(at, "post_attention_layernorm", "post_attention_norm", width);
    scope_norm(at, "pre_feedforward_layernorm", "ffn_norm", width);
    dense_ffn(at, "mlp.", "", ffn_size(at->config, layer), BIAS_NONE);
    if (own->has_experts)
        plan_experts(at);
    scope_norm(at, "post_feedforward_layernorm", "post_ffw_norm", width);
    if (own->input_size) {
        scope_matrix(at, "per_layer_input_gate", "inp_gate", own->input_size, width);
        scope_matrix(at, "per_layer_projection", "proj", width, own->input_size);
        scope_norm(at, "post_per_layer_input_norm", "post_norm", width);
    }
    scope_vector(at, "layer_scalar", "layer_output_scale.weight", 1);
}

static void plan_rest(const struct scope *root) {
    const struct config *config = root->config;
    const struct gemma4 *own = config->own;
    const size_t all_inputs = config->n_layers * own->input_size;
    if (own->input_size) {
        scope_matrix(root, "embed_tokens_per_layer", "per_layer_token_embd", config->n_vocab,
                     all_inputs);
        scope_matrix(root, "per_layer_model_projection", "per_layer_model_proj", all_inputs,
                     config->width);
        scope_norm(root, "per_layer_projection_norm", "per_layer_proj_norm", own->input_size);
    }
    scope_norm(root, "norm", "output_norm", config->width);
}

static void add_keys(struct keys *keys, const struct config *config) {
    const struct gemma4 *own = config->own;
    int32_t ffn_sizes[CONFIG_MAX_LAYERS], kv_heads[CONFIG_MAX_LAYERS];
    for (size_t layer = 0; layer < config->n_layers; layer++) {
        ffn_sizes[layer] = (int32_t)ffn_size(config, layer);
        kv_heads[layer] = (int32_t)own->heads[own->kinds[layer]].n_kv;
    }
    keys_add_sizes(keys, "feed_forward_length", ffn_sizes, config->n_layers);
    keys_add_sizes(keys, "attention.head_count_kv", kv_heads, config->n_layers);
    keys_add_size(keys, "attention.key_length_swa", own->heads[WINDOWED].size);
    keys_add_size(keys, "attention.value_length_swa", own->heads[WINDOWED].size);
    keys_add_size(keys, "rope.dimension_count_swa", own->heads[WINDOWED].size);
    keys_add_array(keys, "attention.sliding_window_pattern", GGUF_BOOL, own->kinds,
                   config->n_layers);
    keys_add_size(keys, "attention.shared_kv_layers", own->n_sharing);
    keys_add_size(keys, "embedding_length_per_layer_input", own->input_size);
    /* Also a cap of 0, since llama.cpp takes 30 where there is no key. */
    keys_add_number(keys, "final_logit_softcapping", config->logit_cap);
}

static bool read_assistant(struct config *config, struct error *err) {
    struct gemma4 *own = config->own;
    config->is_multimodal = false; /* though it has a text_config */
    return config_get_size(config->json, "backbone_hidden_size", &own->target_width, err) &&
           read_settings(config, err);
}

static void plan_assistants_rest(const struct scope *root) {
    const struct scope top = scope_top(root);
    const struct gemma4 *own = root->config->own;
    const size_t width = root->config->width;
    plan_rest(root);
    scope_matrix(&top, "pre_projection", "nextn.pre_projection", width, 2 * own->target_width);
    scope_matrix(&top, "post_projection", "nextn.post_projection", own->target_width, width);
    scope_skip(&top, "masked_embedding."); /* it only narrows down the tokens to score */
}

static void add_assistants_keys(struct keys *keys, const struct config *config) {
    const struct gemma4 *own = config->own;
    keys_add_size(keys, "embedding_length_out", own->target_width);
    keys_add_size(keys, "nextn_predict_layers", config->n_layers);
    add_keys(keys, config);
}

/* clang-format off */
static const char defaults[] =
    JSON({"vocab_size": 262144, "num_attention_heads": 8, "num_key_value_heads": 4,
          "head_dim": 256, "global_head_dim": 512, "max_position_embeddings": 131072,
          "rope_parameters": {
              "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
              "full_attention": {"rope_type": "proportional", "rope_theta": 1e6,
                                 "partial_rotary_factor": 0.25}}});

const struct family gemma4_family = {
    .names = {{"gemma4_text", "Gemma4ForCausalLM"},
              {"gemma4", "Gemma4ForConditionalGeneration"},
              {"gemma4_unified_text", "Gemma4UnifiedForCausalLM"},
              {"gemma4_unified", "Gemma4UnifiedForConditionalGeneration"}},
    .architecture = "gemma4",
    .defaults = defaults,
    .accepted = JSON({"hidden_activation": ["gelu_pytorch_tanh"], "attention_bias": [false],
                      "use_bidirectional_attention": ["vision", false]}),
    .own_bytes = sizeof(struct gemma4),
    .read = read_settings,
    .plan_layer = plan_layer,
    .plan_rest = plan_rest,
    .add_keys = add_keys,
};

const struct family gemma4_assistant_family = {
    .names = {{"gemma4_assistant", "Gemma4AssistantForCausalLM"},
              {"gemma4_unified_assistant", "Gemma4UnifiedAssistantForCausalLM"}},
    .architecture = "gemma4-assistant",
    .defaults = defaults,
    .accepted = JSON({"hidden_activation": ["gelu_pytorch_tanh"], "attention_bias": [false],
                      "hidden_size_per_layer_input": [0], "enable_moe_block": [false],
                      "use_double_wide_mlp": [false]}),
    .own_bytes = sizeof(struct gemma4),
    .read = read_assistant,
    .plan_layer = plan_layer,
    .plan_rest = plan_assistants_rest,
    .add_keys = add_assistants_keys,
};
/* clang-format on */
