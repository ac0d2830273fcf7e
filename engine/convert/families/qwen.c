/* Qwen2, and Qwen3 with its mixtures and its rerankers. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "engine/convert/blocks/dense.h"
#include "engine/convert/blocks/experts.h"
#include "engine/convert/keys.h"
#include "kernels/numbers.h"

/* A reranker is a language model that is asked this question. Its score compares two logits. */
static const char rerank_template[] =
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    "the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"
    "<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that "
    "answer the query\n<Query>: {query}\n<Document>: {document}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n";
static const struct gguf_string answers[] = {{"yes", 3}, {"no", 2}};

struct qwen3 {
    size_t answer_ids[COUNT_OF(answers)];
};

static bool read_dense(struct config *config, struct error *err) {
    return config_read_ffn(config, err) && config_read_heads(config, err) &&
           config_read_optional_window(config, "max_window_layers", err) &&
           config_read_rope(config, 0, err);
}

static bool read_qwen2(struct config *config, struct error *err) {
    return read_dense(config, err) && config_check_heads_fill_width(config, err);
}

/* Nothing but its name tells a reranker from other models. */
static bool is_named_reranker(const struct config *config) {
    char *folder = realpath(config->folder.path, NULL);
    const char *const names[] = {config->name, folder ? strrchr(folder, '/') : NULL,
                                 folder_text(config->json, "_name_or_path")};
    bool is_named = false;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        is_named |= names[i] && fnmatch("*[Qq]wen3-[Rr]eranker*", names[i], 0) == 0;
    free(folder);
    return is_named;
}

static bool find_answers(struct config *config, struct error *err) {
    struct qwen3 *own = config->own;
    json_t *tokenizer;
    bool ok = folder_read_json(config->folder, FILE_TOKENIZER, &tokenizer, err);
    const json_t *ids = json_object_get(json_object_get(tokenizer, "model"), "vocab");
    for (size_t i = 0; ok && i < COUNT_OF(answers); i++)
        ok =
            folder_index(json_object_get(ids, answers[i].data), config->n_vocab,
                         &own->answer_ids[i]) ||
            fail(err, "a Qwen3-Reranker needs the token \"%s\" in tokenizer.json", answers[i].data);
    json_decref(tokenizer);
    return ok;
}

static bool read_qwen3(struct config *config, struct error *err) {
    config->is_reranker = is_named_reranker(config);
    return read_dense(config, err) && (!config->is_reranker || find_answers(config, err));
}

static bool read_mixture(struct config *config, struct error *err) {
    return config_read_experts(config, "moe_intermediate_size", err) &&
           config_read_heads(config, err) && config_read_optional_window(config, NULL, err) &&
           config_read_rope(config, 0, err);
}

static void plan_attention(const struct scope *at) {
    dense_attention_norm(at);
    dense_attention(at, (struct attention_form){.input_bias = BIAS_IF_PRESENT});
}

static void plan_ffn(const struct scope *at) {
    dense_ffn_norm(at, "ffn_norm");
    if (at->config->n_experts)
        experts_plan_qwen(at);
    else
        dense_ffn(at, "mlp.", "", at->config->ffn, BIAS_NONE);
}

static void plan_qwen2(const struct scope *at, size_t layer) {
    (void)layer;
    plan_attention(at);
    plan_ffn(at);
}

static void plan_qwen3(const struct scope *at, size_t layer) {
    (void)layer;
    plan_attention(at);
    dense_head_norms(at);
    plan_ffn(at);
}

static void plan_qwen3_rest(const struct scope *root) {
    const struct config *config = root->config;
    const struct qwen3 *own = config->own;
    const struct scope top = scope_top(root);
    scope_norm(root, "norm", "output_norm", config->width);
    if (config->is_reranker)
        scope_transfer(&top, (struct transfer){.source = root->manifest->output_name.text,
                                               .target = "cls.output.weight",
                                               .n_rows = config->n_vocab,
                                               .n_columns = config->width,
                                               .parts = {{.first = own->answer_ids[0], .count = 1},
                                                         {.first = own->answer_ids[1], .count = 1}},
                                               .precision = PRECISION_F32});
}

static void add_qwen3_keys(struct keys *keys, const struct config *config) {
    if (!config->is_reranker)
        return;
    keys_add_array(keys, "classifier.output_labels", GGUF_STRING, answers, COUNT_OF(answers));
    gguf_writer_add_string(keys->writer, "tokenizer.chat_template.rerank", rerank_template);
    gguf_writer_add_array(keys->writer, "tokenizer.chat_templates", GGUF_STRING,
                          &(struct gguf_string){"rerank", strlen("rerank")}, 1);
}

/* clang-format off */
const struct family qwen2_family = {
    .names = {{"qwen2", "Qwen2ForCausalLM"}},
    .architecture = "qwen2",
    .defaults = JSON({"max_position_embeddings": 32768, "use_sliding_window": false,
                      "sliding_window": 4096, "max_window_layers": 28}),
    .accepted = JSON({"hidden_act": ["silu", "swish"]}),
    .read = read_qwen2,
    .plan_layer = plan_qwen2,
};

const struct family qwen3_family = {
    .names = {{"qwen3", "Qwen3ForCausalLM"}},
    .architecture = "qwen3",
    .defaults = JSON({"max_position_embeddings": 32768, "use_sliding_window": false,
                      "sliding_window": 4096, "max_window_layers": 28, "head_dim": 128}),
    .accepted = JSON({"hidden_act": ["silu", "swish"], "attention_bias": [false]}),
    .own_bytes = sizeof(struct qwen3),
    .read = read_qwen3,
    .plan_layer = plan_qwen3,
    .plan_rest = plan_qwen3_rest,
    .add_keys = add_qwen3_keys,
};

const struct family qwen3_moe_family = {
    .names = {{"qwen3_moe", "Qwen3MoeForCausalLM"}},
    .architecture = "qwen3moe",
    .defaults = JSON({"max_position_embeddings": 32768, "use_sliding_window": false,
                      "sliding_window": 4096, "num_experts_per_tok": 8, "norm_topk_prob": false}),
    .accepted = JSON({"hidden_act": ["silu", "swish"], "attention_bias": [false],
                      "norm_topk_prob": [true], "decoder_sparse_step": [1],
                      "mlp_only_layers": [[]]}),
    .read = read_mixture,
    .plan_layer = plan_qwen3,
};
/* clang-format on */
