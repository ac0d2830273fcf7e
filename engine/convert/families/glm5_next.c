/* GLM-5.3-Flash: DeepSeek V4's streams around delta nets that decay by the channel, and around
 * latent attention whose indexer pools its keys. Nothing rotates. */
#include "engine/convert/blocks/dense.h"
#include "engine/convert/blocks/latent.h"
#include "engine/convert/blocks/mixture.h"
#include "engine/convert/blocks/streams.h"

enum { USUAL_PERIOD = 4, USUAL_DECAY_BOUND = -5 };

struct glm5_next {
    struct streams streams;
    struct mixture mixture;
    struct latent latent;
    struct indexer indexer;
    size_t pool_size;
    bool sees_unfinished_pool;
    uint8_t kinds[CONFIG_MAX_LAYERS]; /* 0 for a delta net, and all others attend */
    size_t delta_size, n_taps;
    double decay_bound; /* of a decay's logarithm; 0 for none */
};

static bool read_kinds(struct config *config, struct error *err) {
    static const char *const names[] = {"linear_attention", "deepseek_sparse_attention",
                                        "indexed_attention", "full_attention", NULL};
    struct glm5_next *own = config->own;
    for (size_t layer = 0; layer < config->n_layers; layer++)
        own->kinds[layer] = (layer + 1) % USUAL_PERIOD == 0;
    own->kinds[config->n_layers] = 1;
    return config_get_kinds(config, "layer_types", names, own->kinds, err);
}

static bool read_decay_bound(struct config *config, const json_t *nested, struct error *err) {
    struct glm5_next *own = config->own;
    const json_t *bound = json_object_get(nested, "gate_lower_bound");
    if (!bound)
        bound = json_object_get(config->json, "linear_lower_bound");
    if (json_is_null(bound)) {
        if (nested && !json_is_false(json_object_get(nested, "safe_gate")))
            own->decay_bound = USUAL_DECAY_BOUND;
        return true;
    }
    own->decay_bound = bound ? json_number_value(bound) : USUAL_DECAY_BOUND;
    return (own->decay_bound < 0 && own->decay_bound > -CONFIG_MAX_SIZE) ||
           fail(err, "gate_lower_bound or linear_lower_bound should be a negative number");
}

/* The publisher nests these settings, and transformers saves them under other names too. */
static bool read_delta_nets(struct config *config, struct error *err) {
    struct glm5_next *own = config->own;
    const json_t *json = config->json, *nested = folder_member(json, "linear_attn_config");
    size_t n_heads = 0;
    return config_get_size(json, "linear_num_heads", &n_heads, err) &&
           config_get_size(nested, "num_heads", &n_heads, err) &&
           config_get_size(json, "linear_head_dim", &own->delta_size, err) &&
           config_get_size(nested, "head_dim", &own->delta_size, err) &&
           config_get_size(json, "linear_conv_kernel_dim", &own->n_taps, err) &&
           config_get_size(nested, "short_conv_kernel_size", &own->n_taps, err) &&
           read_decay_bound(config, nested, err) &&
           (n_heads == config->n_heads ||
            fail(err, "linear_num_heads is %zu, but in GGUF it must equal num_attention_heads",
                 n_heads));
}

static bool read_indexer(struct config *config, struct error *err) {
    struct glm5_next *own = config->own;
    const json_t *json = config->json;
    return config_get_size(json, "q_lora_rank", &own->latent.query_rank, err) &&
           indexer_read_sizes(&own->indexer, config, err) &&
           indexer_read_layers(&own->indexer, config, err) &&
           config_get_size(json, "index_kpool", &own->pool_size, err) &&
           config_get_flag(json, "index_kpool_always_select_tail", &own->sees_unfinished_pool,
                           err) &&
           (own->indexer.top_k % own->pool_size == 0 ||
            fail(err, "index_topk is not a multiple of index_kpool"));
}

static bool read_settings(struct config *config, struct error *err) {
    struct glm5_next *own = config->own;
    own->mixture.gating = GATING_SIGMOID;
    return mixture_read(&own->mixture, config, err) &&
           config_get_number(config->json, "swiglu_limit", &own->mixture.limit, err) &&
           streams_read(&own->streams, config, err) && latent_read(&own->latent, config, err) &&
           read_kinds(config, err) && read_delta_nets(config, err) && read_indexer(config, err);
}

/* transformers holds the three as one. */
static void plan_convolutions(const struct scope *at, size_t n_channels) {
    const struct glm5_next *own = at->config->own;
    const bool is_joined = scope_has(at, "conv1d", ".weight");
    for (size_t i = 0; i < 3; i++)
        scope_transfer(
            at, (struct transfer){
                    .source = tensor_name("%c_conv1d.weight|conv1d.weight", "qkv"[i]).text,
                    .target = tensor_name("ssm_conv1d_%c.weight", "qkv"[i]).text,
                    .n_rows = is_joined ? 3 * n_channels : n_channels,
                    .n_columns = own->n_taps,
                    .parts = {{.first = is_joined ? i * n_channels : 0, .count = n_channels}},
                    .n_matrices = n_channels,
                    .precision = PRECISION_F32});
}

static void plan_delta_net(const struct scope *layer) {
    const struct scope at = scope_within(layer, "self_attn.", "");
    const struct scope decay = scope_within(&at, "forget_gate.|", "");
    const struct glm5_next *own = at.config->own;
    const size_t width = at.config->width, n_heads = at.config->n_heads, size = own->delta_size;
    const size_t n_channels = n_heads * size;
    scope_matrix(&at, "q_proj", "attn_q", n_channels, width);
    scope_matrix(&at, "k_proj", "attn_k", n_channels, width);
    scope_matrix(&at, "v_proj", "attn_v", n_channels, width);
    plan_convolutions(&at, n_channels);
    scope_matrix(&decay, "f_a_proj", "ssm_f_a", size, width);
    scope_matrix(&decay, "f_b_proj", "ssm_f_b", n_channels, size);
    scope_vector(&decay, "dt_bias", "ssm_dt.bias", n_channels);
    scope_transfer(&decay, (struct transfer){.source = "A_log",
                                             .target = "ssm_a",
                                             .n_columns = n_heads,
                                             .is_log_of_negative = true});
    scope_matrix(&at, "b_proj", "ssm_beta", n_heads, width);
    scope_matrix(&at, "g_a_proj", "ssm_g_a", size, width);
    scope_matrix(&at, "g_b_proj", "ssm_g_b", n_channels, size);
    scope_norm(&at, "o_norm", "ssm_norm", size);
    scope_matrix(&at, "o_proj", "attn_output", width, n_channels);
}

static void plan_pool(const struct scope *layer) {
    const struct scope at =
        scope_within(layer, "self_attn.indexer.index_kpool_compress_", "indexer_compressor_");
    const struct glm5_next *own = at.config->own;
    scope_transfer(&at, (struct transfer){.source = "gate",
                                          .target = "gate.weight",
                                          .n_rows = own->indexer.head_size,
                                          .n_columns = at.config->width});
    scope_transfer(&at, (struct transfer){.source = "ape",
                                          .target = "ape.weight",
                                          .n_rows = own->pool_size,
                                          .n_columns = own->indexer.head_size,
                                          .precision = PRECISION_F32});
}

/* A nextn layer has no streams. */
static void plan_layer(const struct scope *at, size_t layer) {
    const struct glm5_next *own = at->config->own;
    if (layer < at->config->n_layers)
        streams_plan_layer(&own->streams, at);
    dense_attention_norm(at);
    if (own->kinds[layer]) {
        latent_plan(&own->latent, at);
        if (indexer_plan(&own->indexer, &own->latent, at, layer))
            plan_pool(at);
    } else {
        plan_delta_net(at);
    }
    dense_ffn_norm(at, "ffn_norm");
    mixture_plan(&own->mixture, at, layer);
}

static void plan_nextn(const struct scope *at) {
    plan_layer(at, at->config->n_layers);
    mixture_plan_nextn_parts(at);
}

static void plan_rest(const struct scope *root) {
    mixture_try_nextn(root, plan_nextn);
    scope_norm(root, "norm", "output_norm", root->config->width);
}

static void add_keys(struct keys *keys, const struct config *config) {
    const struct glm5_next *own = config->own;
    int32_t kv_heads[CONFIG_MAX_LAYERS];
    for (size_t block = 0; block < keys->n_blocks; block++)
        kv_heads[block] = own->kinds[block] != 0;
    keys_add_array(keys, "attention.head_count_kv", GGUF_I32, kv_heads, keys->n_blocks);
    latent_add_keys(&own->latent, keys, config);
    mixture_add_keys(&own->mixture, keys);
    streams_add_keys(&own->streams, keys);
    indexer_add_size_keys(&own->indexer, keys);
    indexer_add_layer_keys(&own->indexer, keys, config);
    keys_add_size(keys, "attention.indexer.kpool", own->pool_size);
    keys_add_flag(keys, "attention.indexer.kpool_select_tail", own->sees_unfinished_pool);
    keys_add_number(keys, "attention.layer_norm_epsilon", 1e-6); /* fixed in the indexer */
    keys_add_size(keys, "expert_shared_feed_forward_length",
                  own->mixture.n_shared * config->expert_ffn);
    keys_add_size(keys, "ssm.conv_kernel", own->n_taps);
    keys_add_size(keys, "kda.head_dim", own->delta_size);
    if (own->decay_bound < 0)
        keys_add_number(keys, "kda.gate_lower_bound", own->decay_bound);
}

/* clang-format off */
const struct family glm5_next_family = {
    .names = {{"glm5_next_text", "Glm5NextTextModel"},
              {"glm5_next", "Glm5NextForConditionalGeneration"}},
    .architecture = "glm5-next",
    .defaults = JSON({"max_position_embeddings": 1048576, "rms_norm_eps": 1e-5,
                      "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 256,
                      "v_head_dim": 256, "index_n_heads": 32, "index_head_dim": 128,
                      "index_topk": 2048, "index_kpool": 16, "index_kpool_always_select_tail": true,
                      "linear_num_heads": 64, "linear_head_dim": 128, "linear_conv_kernel_dim": 4,
                      "n_shared_experts": 1, "first_k_dense_replace": 3, "num_experts_per_tok": 8,
                      "routed_scaling_factor": 2.5, "norm_topk_prob": true, "swiglu_limit": 10}),
    .accepted = JSON({"hidden_act": ["silu", "swish"], "attention_bias": [false],
                      "qk_rope_head_dim": [0], "scoring_func": ["sigmoid"],
                      "topk_method": ["noaux_tc"], "mhc": [true], "index_kpool_compress": [true]}),
    .own_bytes = sizeof(struct glm5_next),
    .read = read_settings,
    .plan_layer = plan_layer,
    .plan_rest = plan_rest,
    .add_keys = add_keys,
};
/* clang-format on */
