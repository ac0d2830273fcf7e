#include "engine/convert/blocks/latent.h"

#include <string.h>

/* With YaRN, these models scale their scores, and leave the cosines and sines as they are. */
static bool read_rope(struct config *config, struct error *err) {
    struct rope_settings *rope = &config->rope;
    if (!config_read_rope(config, 0, err))
        return false;
    rope->attention_factor = 0;
    return rope->beta_fast == 0 ||
           (rope->factor >= 1 && rope->magnitude == 1 && rope->all_dim_weight > 0) ||
           fail(err,
                "with YaRN, GGUF's %s architecture needs an mscale_all_dim that equals mscale, a "
                "factor of at least 1, and no attention_factor",
                config->family->architecture);
}

bool latent_read(struct latent *latent, struct config *config, struct error *err) {
    const json_t *json = config->json;
    if (!config_get_size(json, "num_attention_heads", &config->n_heads, err) ||
        !config_get_count(json, "q_lora_rank", &latent->query_rank, err) ||
        !config_get_size(json, "kv_lora_rank", &latent->rank, err) ||
        !config_get_size(json, "qk_nope_head_dim", &latent->plain_size, err) ||
        !config_get_count(json, "qk_rope_head_dim", &latent->rotary_size, err) ||
        !config_get_size(json, "v_head_dim", &latent->value_size, err))
        return false;
    config->n_kv_heads = 1;
    config->head_size = latent->rotary_size;
    if (latent->rotary_size % 2 != 0 || latent->rotary_size > CONFIG_MAX_HEAD_SIZE)
        return fail(err, "qk_rope_head_dim must be even and at most %d", CONFIG_MAX_HEAD_SIZE);
    return latent->rotary_size == 0 || read_rope(config, err);
}

/* The source has each head's key rows and then its value rows. GGUF has the keys' transposed, to
 * take a query into the latent space. */
static void plan_expansion(const struct latent *latent, const struct scope *at) {
    struct manifest *manifest = at->manifest;
    const size_t n_heads = at->config->n_heads, head_rows = latent->plain_size + latent->value_size;
    struct sheet keys = {.source =
                             manifest_need(manifest, scope_name(at, "kv_b_proj", ".weight").text,
                                           n_heads * head_rows, latent->rank, CONTENT_NUMBERS),
                         .format = manifest_format(manifest, latent->plain_size),
                         .n_rows = latent->rank,
                         .n_columns = latent->plain_size,
                         .row_stride = 1,
                         .column_stride = latent->rank};
    manifest_add_tensor(manifest, tensor_name("%sattn_k_b.weight", at->target.text).text,
                        keys.format, keys.n_columns, keys.n_rows, n_heads);
    for (size_t head = 0; !manifest->failed && head < n_heads; head++) {
        keys.first = head * head_rows * latent->rank;
        manifest_add_sheet(manifest, &keys);
    }
    const struct rows values = {
        .first = latent->plain_size,
        .count = n_heads * latent->value_size,
        .order = {.run = latent->value_size, .n_groups = n_heads, .group_stride = head_rows}};
    scope_transfer(at, (struct transfer){.source = "kv_b_proj.weight",
                                         .target = "attn_v_b.weight",
                                         .n_rows = n_heads * head_rows,
                                         .n_columns = latent->rank,
                                         .parts = {values},
                                         .n_matrices = n_heads});
}

void latent_plan(const struct latent *latent, const struct scope *layer) {
    const struct scope at = scope_within(layer, "self_attn.", "");
    const size_t width = at.config->width, n_heads = at.config->n_heads;
    const size_t queries = n_heads * (latent->plain_size + latent->rotary_size);
    if (latent->query_rank) {
        scope_matrix(&at, "q_a_proj", "attn_q_a", latent->query_rank, width);
        scope_norm(&at, "q_a_layernorm", "attn_q_a_norm", latent->query_rank);
        scope_matrix(&at, "q_b_proj", "attn_q_b", queries, latent->query_rank);
    } else {
        scope_matrix(&at, "q_proj", "attn_q", queries, width);
    }
    scope_matrix(&at, "kv_a_proj_with_mqa", "attn_kv_a_mqa", latent->rank + latent->rotary_size,
                 width);
    scope_norm(&at, "kv_a_layernorm", "attn_kv_a_norm", latent->rank);
    plan_expansion(latent, &at);
    scope_matrix(&at, "o_proj", "attn_output", width, n_heads * latent->value_size);
}

void latent_add_keys(const struct latent *latent, struct keys *keys, const struct config *config) {
    keys_add_size(keys, "attention.q_lora_rank", latent->query_rank);
    keys_add_size(keys, "attention.kv_lora_rank", latent->rank);
    keys_add_size(keys, "attention.key_length", latent->rank + latent->rotary_size);
    keys_add_size(keys, "attention.value_length", latent->rank);
    keys_add_size(keys, "attention.key_length_mla", latent->plain_size + latent->rotary_size);
    keys_add_size(keys, "attention.value_length_mla", latent->value_size);
    keys_add_size(keys, "rope.dimension_count", latent->rotary_size);
    keys_omit(keys, "attention.sliding_window");
    if (config->rope.all_dim_weight > 0)
        keys_add_number(keys, "rope.scaling.yarn_log_multiplier",
                        0.1 * config->rope.all_dim_weight);
}

bool indexer_read_sizes(struct indexer *indexer, const struct config *config, struct error *err) {
    return config_get_size(config->json, "index_n_heads", &indexer->n_heads, err) &&
           config_get_size(config->json, "index_head_dim", &indexer->head_size, err) &&
           config_get_size(config->json, "index_topk", &indexer->top_k, err);
}

/* They are a list, a letter for each layer, or a rhythm. */
static bool read_layers(uint8_t *is_in_layer, const struct config *config, struct error *err) {
    static const char *const names[] = {"shared", "full", NULL};
    const json_t *json = config->json;
    if (folder_member(json, "indexer_types"))
        return config_get_kinds(config, "indexer_types", names, is_in_layer, err);
    if (json_is_array(folder_member(json, "index_topk_pattern")))
        return config_get_kinds(config, "index_topk_pattern", names, is_in_layer, err);
    const char *letters = folder_text(json, "index_topk_pattern");
    if (folder_member(json, "index_topk_pattern") && strspn(letters, "FS") < config->n_layers)
        return fail(err, "index_topk_pattern should have an F or an S for each layer");
    size_t period = 1, offset = 2;
    if (!config_get_count(json, "index_topk_freq", &period, err) ||
        !config_get_count(json, "index_skip_topk_offset", &offset, err))
        return false;
    for (size_t layer = 0; layer < config->n_layers; layer++)
        is_in_layer[layer] =
            *letters ? letters[layer] == 'F'
                     : period < 2 || layer < offset || (layer + 1 - offset) % period == 0;
    return true;
}

bool indexer_read_layers(struct indexer *indexer, const struct config *config, struct error *err) {
    return read_layers(indexer->is_in_layer, config, err) &&
           (indexer->is_in_layer[0] ||
            fail(err, "indexer_types lets the first layer share a selection, but there is none"));
}

bool indexer_plan(const struct indexer *indexer, const struct latent *latent,
                  const struct scope *at, size_t layer) {
    const struct scope own = scope_within(at, "self_attn.indexer.", "indexer.");
    const size_t width = at->config->width, size = indexer->head_size;
    if (layer < at->config->n_layers ? !indexer->is_in_layer[layer]
                                     : !scope_has(&own, "wk", ".weight")) {
        scope_skip(&own, "");
        return false;
    }
    scope_matrix(&own, "wq_b", "attn_q_b", indexer->n_heads * size, latent->query_rank);
    scope_matrix(&own, "wk", "attn_k", size, width);
    scope_norm(&own, "k_norm", "k_norm", size);
    scope_bias(&own, "k_norm", "k_norm", size, 0);
    scope_f32_matrix(&own, "weights_proj", "proj", indexer->n_heads, width);
    return true;
}

void indexer_add_size_keys(const struct indexer *indexer, struct keys *keys) {
    keys_add_size(keys, "attention.indexer.head_count", indexer->n_heads);
    keys_add_size(keys, "attention.indexer.key_length", indexer->head_size);
    keys_add_size(keys, "attention.indexer.top_k", indexer->top_k);
}

void indexer_add_layer_keys(const struct indexer *indexer, struct keys *keys,
                            const struct config *config) {
    keys_add_array(keys, "attention.indexer.types", GGUF_BOOL, indexer->is_in_layer,
                   config->n_layers);
}
