/* DeepSeek V4. A source's first spelling is the publisher's, and its second transformers'. */
#include <math.h>

#include "engine/convert/blocks/dense.h"
#include "engine/convert/blocks/experts.h"
#include "engine/convert/blocks/latent.h"
#include "engine/convert/blocks/mixture.h"
#include "engine/convert/blocks/streams.h"

enum { INDEXED_RATIO = 4, HEAVY_RATIO = 128 };

struct deepseek4 {
    struct streams streams;
    struct mixture mixture;
    struct indexer indexer;
    size_t query_rank, n_groups, group_rank, n_hash_layers;
    double compressed_base;
    int32_t ratios[CONFIG_MAX_LAYERS]; /* 0 where nothing is compressed, as in a nextn layer */
};

static bool read_ratios(struct config *config, struct error *err) {
    static const char *const names[] = {"sliding_attention", "compressed_sparse_attention",
                                        "heavily_compressed_attention", NULL};
    static const int32_t ratios[] = {0, INDEXED_RATIO, HEAVY_RATIO};
    struct deepseek4 *own = config->own;
    const bool has_kinds = folder_member(config->json, "layer_types");
    const json_t *listed = folder_member(config->json, "compress_ratios");
    uint8_t kinds[CONFIG_MAX_LAYERS] = {0};
    if (!config_get_kinds(config, "layer_types", names, kinds, err))
        return false;
    for (size_t layer = 0; layer < config->n_layers; layer++) {
        size_t ratio = (size_t)ratios[kinds[layer]];
        if (!has_kinds && (!folder_index(json_array_get(listed, layer), HEAVY_RATIO + 1, &ratio) ||
                           (ratio != 0 && ratio != INDEXED_RATIO && ratio != HEAVY_RATIO)))
            return fail(err, "compress_ratios should have 0, 4 or 128 for layer %zu", layer);
        own->ratios[layer] = (int32_t)ratio;
    }
    return true;
}

static bool count_hash_layers(struct config *config, struct error *err) {
    static const char *const names[] = {"moe", "hash_moe", NULL};
    struct deepseek4 *own = config->own;
    uint8_t is_hashed[CONFIG_MAX_LAYERS];
    size_t n_given = 0;
    if (!config_get_count(config->json, "num_hash_layers", &n_given, err))
        return false;
    for (size_t layer = 0; layer < config->n_layers; layer++)
        is_hashed[layer] = layer < n_given;
    if (!config_get_kinds(config, "mlp_layer_types", names, is_hashed, err))
        return false;
    for (size_t layer = 0; layer < config->n_layers; layer++)
        if (is_hashed[layer] && own->n_hash_layers++ < layer)
            return fail(err, "mlp_layer_types has hash_moe after moe, which GGUF cannot hold");
    return true;
}

static bool count_pairs(struct config *config, struct error *err) {
    size_t n_rotated = config->head_size / 8;
    double share = 0;
    if (folder_member(config->json, "partial_rotary_factor")) {
        if (!config_get_number(config->json, "partial_rotary_factor", &share, err))
            return false;
        n_rotated = share > 1 ? 0 : (size_t)floor(share * (double)config->head_size);
    } else if (!config_get_size(config->json, "qk_rope_head_dim", &n_rotated, err)) {
        return false;
    }
    config->rope.n_pairs = n_rotated / 2;
    return (n_rotated > 0 && n_rotated % 2 == 0 && n_rotated <= config->head_size) ||
           fail(err,
                "qk_rope_head_dim or partial_rotary_factor should give an even part of a head");
}

/* Only the layers that compress are scaled, and YaRN leaves their cosines and sines as they are. */
static bool read_rope(struct config *config, struct error *err) {
    struct deepseek4 *own = config->own;
    struct rope_settings *rope = &config->rope;
    const json_t *json = config->json, *scaling = config_rope_scaling(config);
    const json_t *plain = folder_member(scaling, "main");
    const json_t *compressed = folder_member(scaling, "compress");
    if (plain && !folder_text_is(plain, "rope_type", "default"))
        return fail(err, "GGUF cannot scale the main RoPE of rope_parameters");
    if (!count_pairs(config, err) || !config_get_number(json, "rope_theta", &rope->base, err) ||
        !config_get_number(plain, "rope_theta", &rope->base, err) ||
        !config_get_number(json, "compress_rope_theta", &own->compressed_base, err) ||
        !config_get_number(compressed, "rope_theta", &own->compressed_base, err) ||
        !config_read_rope_scaling(config, compressed ? compressed : scaling, 0, err))
        return false;
    rope->attention_factor = 0;
    const bool gives_magnitude = compressed || folder_member(scaling, "attention_factor");
    return rope->beta_fast == 0 || !gives_magnitude || rope->magnitude == 1 ||
           fail(err, "with YaRN, GGUF's deepseek4 architecture needs an attention_factor of 1");
}

static bool read_attention(struct config *config, struct error *err) {
    struct deepseek4 *own = config->own;
    const json_t *json = config->json;
    return config_read_heads(config, err) && read_rope(config, err) && read_ratios(config, err) &&
           config_get_size(json, "sliding_window", &config->window, err) &&
           config_get_size(json, "q_lora_rank", &own->query_rank, err) &&
           config_get_size(json, "o_lora_rank", &own->group_rank, err) &&
           config_get_size(json, "o_groups", &own->n_groups, err) &&
           (config->n_heads % own->n_groups == 0 ||
            fail(err, "num_attention_heads is not a multiple of o_groups")) &&
           indexer_read_sizes(&own->indexer, config, err);
}

static bool read_settings(struct config *config, struct error *err) {
    struct deepseek4 *own = config->own;
    own->mixture =
        (struct mixture){.gating = GATING_SQRT_SOFTPLUS, .n_shared = 1, .normalises = true};
    return read_attention(config, err) && streams_read(&own->streams, config, err) &&
           config_read_experts(config, "moe_intermediate_size", err) &&
           count_hash_layers(config, err) &&
           config_get_number(config->json, "routed_scaling_factor", &own->mixture.scale, err) &&
           config_get_number(config->json, "swiglu_limit", &own->mixture.limit, err);
}

/* At the indexed ratio, each block overlaps the one before it, and so is twice as wide. */
static void plan_compressor(const struct scope *at, size_t ratio, size_t size) {
    const size_t n_outputs = ratio == INDEXED_RATIO ? 2 * size : size;
    scope_matrix(at, "wkv|kv_proj", "kv", n_outputs, at->config->width);
    scope_matrix(at, "wgate|gate_proj", "gate", n_outputs, at->config->width);
    scope_transfer(at, (struct transfer){.source = "ape|position_bias",
                                         .target = "ape.weight",
                                         .n_rows = ratio,
                                         .n_columns = n_outputs,
                                         .precision = PRECISION_F32});
    scope_norm(at, "norm|kv_norm", "norm", size);
}

static void plan_indexer(const struct scope *attention) {
    const struct deepseek4 *own = attention->config->own;
    const struct indexer *indexer = &own->indexer;
    const struct scope at = scope_within(attention, "indexer.|compressor.indexer.", "indexer");
    const struct scope compressor = scope_within(&at, "compressor.|", "_compressor_");
    scope_matrix(&at, "wq_b|q_b_proj", ".attn_q_b", indexer->n_heads * indexer->head_size,
                 own->query_rank);
    scope_f32_matrix(&at, "weights_proj|scorer.weights_proj", ".proj", indexer->n_heads,
                     at.config->width);
    plan_compressor(&compressor, INDEXED_RATIO, indexer->head_size);
}

static void plan_attention(const struct scope *layer, size_t ratio) {
    const struct scope at = scope_within(layer, "attn.|self_attn.", "");
    const struct scope compressor = scope_within(&at, "compressor.", "attn_compressor_");
    const struct config *config = at.config;
    const struct deepseek4 *own = config->own;
    const size_t width = config->width, size = config->head_size, queries = config->n_heads * size;
    const size_t outputs = own->n_groups * own->group_rank;
    scope_vector(&at, "attn_sink|sinks", "attn_sinks.weight", config->n_heads);
    scope_matrix(&at, "wq_a|q_a_proj", "attn_q_a", own->query_rank, width);
    scope_norm(&at, "q_norm|q_a_norm", "attn_q_a_norm", own->query_rank);
    scope_matrix(&at, "wq_b|q_b_proj", "attn_q_b", queries, own->query_rank);
    scope_matrix(&at, "wkv|kv_proj", "attn_kv", size, width);
    scope_norm(&at, "kv_norm|norm", "attn_kv_a_norm", size);
    scope_matrix(&at, "wo_a|o_a_proj", "attn_output_a", outputs, queries / own->n_groups);
    scope_matrix(&at, "wo_b|o_b_proj", "attn_output_b", width, outputs);
    if (ratio)
        plan_compressor(&compressor, ratio, size);
    if (ratio == INDEXED_RATIO)
        plan_indexer(&at);
}

/* The first layers look up each token's experts. */
static void plan_expert_table(const struct scope *at) {
    const struct config *config = at->config;
    const struct sheet sheet = {
        .source = manifest_need(at->manifest, scope_name(at, "gate.tid2eid", "").text,
                                config->n_vocab, config->n_used_experts, CONTENT_INTEGERS),
        .format = SHEET_FORMAT_I32,
        .integer_limit = config->n_experts,
        .n_rows = config->n_vocab,
        .n_columns = config->n_used_experts,
        .row_stride = config->n_used_experts,
        .column_stride = 1};
    manifest_add_tensor(at->manifest,
                        tensor_name("%sffn_gate_tid2eid.weight", at->target.text).text,
                        sheet.format, sheet.n_columns, sheet.n_rows, 0);
    manifest_add_sheet(at->manifest, &sheet);
}

static void plan_layer(const struct scope *at, size_t layer) {
    const struct config *config = at->config;
    const struct deepseek4 *own = config->own;
    const struct scope ffn = scope_within(at, "ffn.|mlp.", "");
    streams_plan_layer(&own->streams, at);
    scope_norm(at, "attn_norm|input_layernorm", "attn_norm", config->width);
    plan_attention(at, (size_t)own->ratios[layer]);
    scope_norm(at, "ffn_norm|post_attention_layernorm", "ffn_norm", config->width);
    experts_plan_router(&ffn, "gate");
    if (layer < own->n_hash_layers)
        plan_expert_table(&ffn);
    else
        scope_vector(&ffn, "gate.bias|gate.e_score_correction_bias", "exp_probs_b.bias",
                     config->n_experts);
    experts_plan(&ffn, "experts.");
    dense_ffn(&ffn, "shared_experts.", "_shexp", config->expert_ffn, BIAS_NONE);
}

static void plan_nextn(const struct scope *at) {
    const size_t width = at->config->width;
    plan_layer(at, at->config->n_layers);
    scope_joined_matrix(at, "e_proj", "h_proj", "nextn.eh_proj", width);
    scope_norm(at, "enorm", "nextn.enorm", width);
    scope_norm(at, "hnorm", "nextn.hnorm", width);
    scope_norm(at, "norm", "nextn.shared_head_norm", width);
    at->manifest->nextn_notice = "GGUF has no place for the mtp layer's hc_head, so its drafts use "
                                 "the model's; that can change only how many are accepted";
}

static void plan_rest(const struct scope *root) {
    const struct deepseek4 *own = root->config->own;
    const struct scope top = scope_top(root);
    scope_try_nextn(&top, "mtp.0.|model.mtp.0.", plan_nextn);
    scope_skip(&top, "mtp.|model.mtp.");
    streams_plan_output(&own->streams, root);
    scope_norm(root, "norm", "output_norm", root->config->width);
}

static void add_keys(struct keys *keys, const struct config *config) {
    const struct deepseek4 *own = config->own;
    keys_omit(keys, "feed_forward_length");
    keys_omit(keys, "leading_dense_block_count");
    keys_omit(keys, "expert_group_count");
    keys_omit(keys, "expert_group_used_count");
    mixture_add_keys(&own->mixture, keys);
    streams_add_keys(&own->streams, keys);
    indexer_add_size_keys(&own->indexer, keys);
    keys_add_size(keys, "embedding_length_out", own->streams.count * config->width);
    keys_add_size(keys, "hash_layer_count", own->n_hash_layers);
    keys_add_size(keys, "attention.q_lora_rank", own->query_rank);
    keys_add_size(keys, "attention.output_group_count", own->n_groups);
    keys_add_size(keys, "attention.output_lora_rank", own->group_rank);
    keys_add_array(keys, "attention.compress_ratios", GGUF_I32, own->ratios, keys->n_blocks);
    keys_add_number(keys, "attention.compress_rope_freq_base", own->compressed_base);
}

/* clang-format off */
const struct family deepseek4_family = {
    .names = {{"deepseek_v4", "DeepseekV4ForCausalLM"}},
    .architecture = "deepseek4",
    .defaults = JSON({"max_position_embeddings": 1048576, "num_key_value_heads": 1,
                      "head_dim": 512, "q_lora_rank": 1024, "o_groups": 8, "o_lora_rank": 1024,
                      "sliding_window": 128, "rope_theta": 1e4, "compress_rope_theta": 1.6e5,
                      "index_n_heads": 64, "index_head_dim": 128, "index_topk": 512,
                      "num_experts_per_tok": 6, "routed_scaling_factor": 1.5, "swiglu_limit": 10,
                      "num_hash_layers": 3}),
    .accepted = JSON({"hidden_act": ["silu", "swish"], "attention_bias": [false],
                      "mlp_bias": [false], "num_key_value_heads": [1], "n_shared_experts": [1],
                      "scoring_func": ["sqrtsoftplus"], "norm_topk_prob": [true],
                      "compress_rate_csa": [4], "compress_rate_hca": [128],
                      "compress_rates": [{"compressed_sparse_attention": 4,
                                          "heavily_compressed_attention": 128}]}),
    .own_bytes = sizeof(struct deepseek4),
    .output = OUTPUT_ALWAYS,
    .embedding = "embed|embed_tokens",
    .read = read_settings,
    .plan_layer = plan_layer,
    .plan_rest = plan_rest,
    .add_keys = add_keys,
};
/* clang-format on */
