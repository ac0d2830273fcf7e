/* Qwen3.8-Flash-Next: Qwen3.5's mixture, with several residual streams in place of its norms, an
 * indexer in each attention layer, and a huge table of n-grams that one layer reads. */
#include <string.h>

#include "engine/convert/blocks/delta_net.h"
#include "engine/convert/blocks/dense.h"
#include "engine/convert/blocks/experts.h"
#include "engine/convert/keys.h"

enum { MAX_STREAMS = 64, MAX_NGRAM_HEADS = 1024 };

struct qwen4exp {
    size_t n_streams, mixer_rank;
    struct {
        size_t n_heads, head_size, budget, ratio;
    } indexer;
    struct ngrams {
        size_t layer; /* from 1 up; 0 if there is no table */
        size_t length, heads_per_length, n_heads, width, n_taps, end_token;
    } ngrams;
};

/* Checkpoints have several names for the layers that attend. */
static bool rename_attention(struct config *config, struct error *err) {
    json_t *kinds = folder_member(config->json, "layer_types");
    for (size_t layer = 0; layer < json_array_size(kinds); layer++) {
        json_t *kind = json_array_get(kinds, layer);
        const char *name = json_is_string(kind) ? json_string_value(kind) : "";
        if ((strcmp(name, "indexed_attention") == 0 ||
             strcmp(name, "qwen_sparse_attention") == 0) &&
            json_string_set(kind, "full_attention") != 0)
            return fail_no_memory(err);
    }
    return true;
}

static bool read_indexer(struct config *config, struct error *err) {
    struct qwen4exp *own = config->own;
    const json_t *json = config->json;
    return config_get_size(json, "indexer_n_heads", &own->indexer.n_heads, err) &&
           config_get_size(json, "indexer_head_dim", &own->indexer.head_size, err) &&
           config_get_size(json, "indexer_budget", &own->indexer.budget, err) &&
           config_get_size(json, "indexer_compress_ratio", &own->indexer.ratio, err) &&
           (own->indexer.budget % own->indexer.ratio == 0 ||
            fail(err, "indexer_budget is not a multiple of indexer_compress_ratio"));
}

static bool read_ngrams(struct config *config, struct ngrams *ngrams, struct error *err) {
    const json_t *json = config->json, *layers = folder_member(json, "ple_layer_ids");
    const json_t *ends = folder_member(json, "eos_token_id");
    if (!layers || (json_is_array(layers) && json_array_size(layers) == 0))
        return true;
    if (json_array_size(layers) != 1 ||
        !folder_index(json_array_get(layers, 0), config->n_layers + 1, &ngrams->layer) ||
        ngrams->layer == 0 || !delta_net_is_in(config, ngrams->layer - 1))
        return fail(err, "ple_layer_ids should list one linear_attention layer, counted from 1");
    if (!folder_index(json_is_array(ends) ? json_array_get(ends, 0) : ends, config->n_vocab,
                      &ngrams->end_token))
        return fail(err, "eos_token_id should be a token's id, since it ends the n-grams");
    ngrams->width = config->width;
    if (!config_get_size(json, "ngram_size", &ngrams->length, err) ||
        !config_get_size(json, "heads_per_ngram", &ngrams->heads_per_length, err) ||
        !config_get_size(json, "ple_embed_dim", &ngrams->width, err) ||
        !config_get_size(json, "ple_conv_kernel_size", &ngrams->n_taps, err))
        return false;
    ngrams->n_heads = (ngrams->length - 1) * ngrams->heads_per_length;
    return (ngrams->n_heads > 0 && ngrams->n_heads < MAX_NGRAM_HEADS &&
            ngrams->width % ngrams->n_heads == 0) ||
           fail(err,
                "ngram_size and heads_per_ngram give %zu heads, which cannot share ple_embed_dim",
                ngrams->n_heads);
}

static bool read_settings(struct config *config, struct error *err) {
    struct qwen4exp *own = config->own;
    const json_t *json = config->json;
    return (folder_member(json, "output_gate_type") ||
            fail(err, "output_gate_type is missing, but GGUF's qwen4exp architecture works only as "
                      "if it were \"sigmoid\"")) &&
           config_read_experts(config, "moe_intermediate_size", err) &&
           config_get_size(json, "shared_expert_intermediate_size", &config->shared_ffn, err) &&
           config_read_heads(config, err) &&
           config_read_rope(config, ROPE_MAY_BE_PARTIAL | ROPE_HAS_SECTIONS, err) &&
           rename_attention(config, err) && delta_net_read(config, err) &&
           config_get_size(json, "hc_count", &own->n_streams, err) &&
           (own->n_streams <= MAX_STREAMS || fail(err, "hc_count is over %d", MAX_STREAMS)) &&
           config_get_size(json, "hc_lowrank", &own->mixer_rank, err) &&
           read_indexer(config, err) && read_ngrams(config, &own->ngrams, err);
}

static size_t streams_width(const struct config *config) {
    const struct qwen4exp *own = config->own;
    return own->n_streams * config->width;
}

static void plan_mixer(const struct scope *at, const char *source, const char *target,
                       bool injects) {
    const struct scope mixer = scope_within(at, source, target);
    const struct qwen4exp *own = at->config->own;
    const size_t width = streams_width(at->config);
    scope_norm(&mixer, "hc_norm", "norm", width);
    scope_matrix(&mixer, "input_mix_weight_down", "down", own->mixer_rank, width);
    scope_matrix(&mixer, "input_mix_weight_up", "up", width, own->mixer_rank);
    if (injects)
        scope_f32_matrix(&mixer, "block_inject_weight", "inject", own->n_streams, width);
}

static void plan_indexer(const struct scope *layer) {
    const struct scope at = scope_within(layer, "self_attn.indexer.", "indexer.");
    const struct qwen4exp *own = at.config->own;
    const size_t size = own->indexer.head_size, queries = own->indexer.n_heads * size;
    struct transfer part = {.source = "index_qk_proj.weight",
                            .target = "q_proj.weight",
                            .n_rows = queries + size,
                            .n_columns = at.config->width,
                            .parts = {{.count = queries}},
                            .precision = PRECISION_FLOAT};
    scope_transfer(&at, part);
    part.target = "k_proj.weight";
    part.parts[0] = (struct rows){.first = queries, .count = size};
    scope_transfer(&at, part);
    scope_norm(&at, "q_layernorm", "q_norm", size);
    scope_norm(&at, "k_layernorm", "k_norm", size);
}

static void plan_ngram_gate(const struct scope *layer, const struct ngrams *ngrams) {
    const struct scope at = scope_within(layer, "ple.", "ple_");
    const size_t width = streams_width(at.config);
    scope_matrix(&at, "key_proj", "key", width, ngrams->width);
    scope_matrix(&at, "value_proj", "value", at.config->width, ngrams->width);
    scope_norm(&at, "norm_key", "norm_key", width);
    scope_norm(&at, "norm_query", "norm_query", width);
    scope_norm(&at, "norm_conv", "norm_conv", width);
    scope_f32_matrix(&at, "conv1d", "conv1d", width, ngrams->n_taps);
}

static void plan_layer(const struct scope *at, size_t layer) {
    const struct qwen4exp *own = at->config->own;
    if (layer + 1 == own->ngrams.layer)
        plan_ngram_gate(at, &own->ngrams);
    plan_mixer(at, "attn_hyper_connection.", "hc_attn_", true);
    if (layer < at->config->n_layers && delta_net_is_in(at->config, layer)) {
        delta_net_plan(at, DELTA_TILED);
    } else {
        dense_attention(at, (struct attention_form){.has_gates = true});
        dense_head_norms(at);
        plan_indexer(at);
    }
    plan_mixer(at, "mlp_hyper_connection.", "hc_ffn_", true);
    experts_plan_qwen(at);
}

static void plan_nextn(const struct scope *at) {
    const struct config *config = at->config;
    const struct scope layer = scope_within(at, "layers.0.", "");
    plan_layer(&layer, config->n_layers);
    scope_joined_matrix(at, "fc_embedding", "fc_hidden", "nextn.eh_proj", config->width);
    scope_norm(at, "pre_fc_norm_embedding", "nextn.enorm", config->width);
    scope_norm(at, "pre_fc_norm_hidden", "nextn.hnorm", streams_width(config));
    plan_mixer(at, "hyper_connection_mixer.", "nextn.hc_head_", false);
}

/* The hashes' numbers are tensors in a checkpoint, and keys in GGUF. */
enum hash_list { MULTIPLIERS, SIZES, OFFSETS, LIST_COUNT };
static const struct {
    const char *tensor, *key;
} hash_lists[LIST_COUNT] = {
    [MULTIPLIERS] = {"layer_multipliers", "ple.layer_multipliers"},
    [SIZES] = {"ngram_heads_vocab_sizes", "ple.head_vocab_sizes"},
    [OFFSETS] = {"ngram_heads_offsets", "ple.head_offsets"},
};

static struct tensor_name table_name(const struct manifest *manifest, const char *name) {
    const struct qwen4exp *own = manifest->config->own;
    return tensor_name("%slayers.%zu.ple.ple_embedding.%s", manifest->root, own->ngrams.layer - 1,
                       name);
}

static void check_hashes(struct manifest *manifest, const struct ngrams *ngrams, size_t n_rows) {
    const struct safetensor *lists[LIST_COUNT];
    for (enum hash_list list = 0; list < LIST_COUNT; list++)
        lists[list] =
            manifest_need(manifest, table_name(manifest, hash_lists[list].tensor).text, 1,
                          list == MULTIPLIERS ? ngrams->length : ngrams->n_heads, CONTENT_INTEGERS);
    if (!lists[SIZES] || !lists[OFFSETS] || !lists[SIZES]->data || !lists[OFFSETS]->data)
        return;
    for (size_t head = 0; head < ngrams->n_heads; head++) {
        const int64_t size = safetensor_integer(lists[SIZES], head);
        const int64_t offset = safetensor_integer(lists[OFFSETS], head);
        if (size <= 0 || offset < 0 || offset > (int64_t)n_rows - size)
            manifest_fail(manifest,
                          "%s puts head %zu outside the table's %zu rows; check that all the "
                          ".safetensors files are there",
                          lists[OFFSETS]->name, head, n_rows);
    }
}

/* Gives the part's rows, or 0 if there is no such part. */
static size_t plan_table_part(struct manifest *manifest, const char *part, size_t n_columns) {
    const struct tensor_name name = table_name(manifest, part);
    const struct safetensor *found = safetensors_find(manifest->weights, name.text);
    if (!found || found->bytes == 0)
        return 0;
    manifest_share_scales(manifest, name.text,
                          table_name(manifest, "ngram_embedding.weight_scale").text);
    manifest_add_sheet(manifest,
                       &(struct sheet){.source = manifest_need(manifest, name.text, found->n_rows,
                                                               n_columns, CONTENT_NUMBERS),
                                       .format = manifest_format(manifest, n_columns),
                                       .n_rows = found->n_rows,
                                       .n_columns = n_columns,
                                       .row_stride = n_columns,
                                       .column_stride = 1});
    return manifest->failed ? 0 : found->n_rows;
}

/* It is whole, or in numbered shards. */
static void plan_table(struct manifest *manifest, const struct ngrams *ngrams) {
    const size_t n_columns = ngrams->width / ngrams->n_heads;
    size_t n_rows = plan_table_part(manifest, "ngram_embedding.weight", n_columns);
    for (size_t shard = 0, n_added = !n_rows; n_added; shard++) {
        n_added = plan_table_part(
            manifest, tensor_name("ngram_embedding.shard_%zu.weight", shard).text, n_columns);
        n_rows += n_added;
    }
    check_hashes(manifest, ngrams, n_rows);
    manifest_add_tensor(manifest, "per_layer_token_embd.weight",
                        manifest_format(manifest, n_columns), n_columns, n_rows, 0);
}

static void plan_rest(const struct scope *root) {
    const struct qwen4exp *own = root->config->own;
    const struct scope top = scope_top(root);
    scope_try_nextn(&top, "mtp.|model.mtp.", plan_nextn);
    plan_mixer(root, "hyper_connection_mixer.", "output_hc_", false);
    if (own->ngrams.layer)
        plan_table(root->manifest, &own->ngrams);
}

static void add_ngram_keys(struct keys *keys, const struct ngrams *ngrams) {
    keys_add_array(keys, "ple.layers", GGUF_I32, &(int32_t){(int32_t)ngrams->layer - 1}, 1);
    keys_add_size(keys, "ple.ngram_size", ngrams->length);
    keys_add_size(keys, "ple.heads_per_ngram", ngrams->heads_per_length);
    keys_add_size(keys, "ple.conv_kernel", ngrams->n_taps);
    keys_add_size(keys, "ple.eos_token_id", ngrams->end_token);
    keys_add_size(keys, "embedding_length_per_layer_input", ngrams->width / ngrams->n_heads);
    for (enum hash_list list = 0; list < LIST_COUNT; list++) {
        const struct safetensor *source = safetensors_find(
            keys->manifest->weights, table_name(keys->manifest, hash_lists[list].tensor).text);
        int64_t numbers[MAX_NGRAM_HEADS];
        for (size_t i = 0; i < source->n_columns; i++)
            numbers[i] = safetensor_integer(source, i);
        keys_add_array(keys, hash_lists[list].key, GGUF_U64, numbers, source->n_columns);
    }
}

static void add_keys(struct keys *keys, const struct config *config) {
    const struct qwen4exp *own = config->own;
    int32_t ratios[CONFIG_MAX_LAYERS];
    for (size_t block = 0; block < keys->n_blocks; block++)
        ratios[block] = block < config->n_layers && delta_net_is_in(config, block)
                            ? 0
                            : (int32_t)own->indexer.ratio;
    keys_add_array(keys, "attention.compress_ratios", GGUF_I32, ratios, keys->n_blocks);
    keys_add_size(keys, "attention.indexer.head_count", own->indexer.n_heads);
    keys_add_size(keys, "attention.indexer.key_length", own->indexer.head_size);
    keys_add_size(keys, "attention.indexer.top_k", own->indexer.budget);
    keys_add_size(keys, "hyper_connection.count", own->n_streams);
    keys_add_size(keys, "hyper_connection.low_rank", own->mixer_rank);
    keys_omit(keys, "feed_forward_length");
    keys_omit(keys, "attention.sliding_window");
    if (own->ngrams.layer)
        add_ngram_keys(keys, &own->ngrams);
}

/* clang-format off */
const struct family qwen4exp_family = {
    .names = {{"qwen4_exp_text", "Qwen4ExpForCausalLM"},
              {"qwen4_exp", "Qwen4ExpForConditionalGeneration"}},
    .architecture = "qwen4exp",
    .defaults = JSON({"max_position_embeddings": 32768, "head_dim": 256, "num_key_value_heads": 2,
                      "num_experts_per_tok": 10, "full_attention_interval": 4,
                      "linear_conv_kernel_dim": 4, "linear_num_key_heads": 16,
                      "linear_num_value_heads": 32, "linear_key_head_dim": 128,
                      "linear_value_head_dim": 128, "hc_count": 4, "hc_lowrank": 320,
                      "ngram_size": 3, "heads_per_ngram": 8, "ple_conv_kernel_size": 4}),
    .accepted = JSON({"hidden_act": ["silu", "swish"], "attention_bias": [false],
                      "norm_topk_prob": [true], "output_gate_type": ["sigmoid"],
                      "indexer_kv_heads": [1]}),
    .own_bytes = sizeof(struct qwen4exp),
    .norm_offset = 1,
    .read = read_settings,
    .plan_layer = plan_layer,
    .plan_rest = plan_rest,
    .add_keys = add_keys,
};
/* clang-format on */
