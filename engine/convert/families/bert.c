/* BERT, for embeddings, or with a classifier for reranking. */
#include <string.h>

#include "engine/convert/blocks/dense.h"
#include "engine/convert/keys.h"

enum { MAX_LABELS = 1024 };

struct bert {
    size_t n_token_types, n_labels;
    struct gguf_string labels[MAX_LABELS]; /* they borrow from the settings */
};

static bool read_labels(struct config *config, struct error *err) {
    struct bert *own = config->own;
    const json_t *labels = folder_member(config->json, "id2label");
    own->n_labels = json_object_size(labels);
    if (own->n_labels == 0 || own->n_labels > MAX_LABELS)
        return fail(err, "id2label should name from 1 to %d classes", MAX_LABELS);
    for (size_t i = 0; i < own->n_labels; i++) {
        const char *label = folder_text(labels, tensor_name("%zu", i).text);
        own->labels[i] = (struct gguf_string){.data = label, .size = strlen(label)};
    }
    return true;
}

static bool read_settings(struct config *config, struct error *err) {
    struct bert *own = config->own;
    const json_t *json = config->json;
    const char *class_name =
        json_string_value(json_array_get(json_object_get(json, "architectures"), 0));
    config->is_reranker = class_name && strcmp(class_name, "BertForSequenceClassification") == 0;
    return config_read_ffn(config, err) && config_read_heads(config, err) &&
           config_check_heads_fill_width(config, err) &&
           config_get_number(json, "layer_norm_eps", &config->norm_epsilon, err) &&
           config_get_size(json, "type_vocab_size", &own->n_token_types, err) &&
           (!config->is_reranker || read_labels(config, err));
}

static void plan_norm(const struct scope *at, const char *source, const char *target) {
    const struct scope norm = scope_within(at, source, target);
    scope_vector(&norm, "weight|gamma", "weight", at->config->width);
    scope_vector(&norm, "bias|beta", "bias", at->config->width);
}

static void plan_layer(const struct scope *at, size_t layer) {
    (void)layer;
    const size_t width = at->config->width, ffn = at->config->ffn;
    dense_linear(at, "attention.self.query", "attn_q", width, width, BIAS_REQUIRED);
    dense_linear(at, "attention.self.key", "attn_k", width, width, BIAS_REQUIRED);
    dense_linear(at, "attention.self.value", "attn_v", width, width, BIAS_REQUIRED);
    dense_linear(at, "attention.output.dense", "attn_output", width, width, BIAS_REQUIRED);
    plan_norm(at, "attention.output.LayerNorm.", "attn_output_norm.");
    dense_linear(at, "intermediate.dense", "ffn_up", ffn, width, BIAS_REQUIRED);
    dense_linear(at, "output.dense", "ffn_down", width, ffn, BIAS_REQUIRED);
    plan_norm(at, "output.LayerNorm.", "layer_output_norm.");
}

static void plan_rest(const struct scope *root) {
    const struct config *config = root->config;
    const struct bert *own = config->own;
    const struct scope top = scope_top(root), tables = scope_within(root, "embeddings.", "");
    const size_t width = config->width;
    scope_f32_matrix(&tables, "position_embeddings", "position_embd", config->context, width);
    scope_f32_matrix(&tables, "token_type_embeddings", "token_types", own->n_token_types, width);
    plan_norm(&tables, "LayerNorm.", "token_embd_norm.");
    if (config->is_reranker) {
        dense_linear(root, "pooler.dense", "cls", width, width, BIAS_REQUIRED);
        scope_f32_matrix(&top, "classifier", "cls.output", own->n_labels, width);
        scope_bias(&top, "classifier", "cls.output", own->n_labels, 0);
    }
    /* An embedding needs neither the pooler nor the heads of pre-training. */
    scope_skip(root, "pooler.");
    scope_skip(&top, "cls.");
    scope_skip(&tables, "position_ids");
}

static void add_keys(struct keys *keys, const struct config *config) {
    const struct bert *own = config->own;
    keys_add_flag(keys, "attention.causal", false);
    keys_add_number(keys, "attention.layer_norm_epsilon", config->norm_epsilon);
    keys_omit(keys, "attention.layer_norm_rms_epsilon");
    keys_omit(keys, "attention.head_count_kv");
    keys_omit(keys, "attention.key_length");
    keys_omit(keys, "attention.value_length");
    keys_omit(keys, "attention.sliding_window");
    if (config->is_reranker)
        keys_add_array(keys, "classifier.output_labels", GGUF_STRING, own->labels, own->n_labels);
    gguf_writer_add_u32(keys->writer, "tokenizer.ggml.token_type_count",
                        (uint32_t)own->n_token_types);
}

/* clang-format off */
const struct family bert_family = {
    .names = {{"bert", "BertModel"}},
    .architecture = "bert",
    .defaults = JSON({"max_position_embeddings": 512, "layer_norm_eps": 1e-12,
                      "type_vocab_size": 2, "id2label": {"0": "LABEL_0", "1": "LABEL_1"}}),
    .accepted = JSON({"hidden_act": ["gelu"], "position_embedding_type": ["absolute"],
                      "is_decoder": [false], "add_cross_attention": [false]}),
    .own_bytes = sizeof(struct bert),
    .output = OUTPUT_NEVER,
    .embedding = "embeddings.word_embeddings",
    .layers = "encoder.layer",
    .read = read_settings,
    .plan_layer = plan_layer,
    .plan_rest = plan_rest,
    .add_keys = add_keys,
};
/* clang-format on */
