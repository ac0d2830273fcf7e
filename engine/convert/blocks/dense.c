#include "engine/convert/blocks/dense.h"

static void plan_bias(const struct scope *at, const char *source, const char *target, size_t size,
                      size_t paired_rows, enum bias bias) {
    if (bias == BIAS_REQUIRED || (bias == BIAS_IF_PRESENT && scope_has(at, source, ".bias")))
        scope_bias(at, source, target, size, paired_rows);
}

void dense_linear(const struct scope *at, const char *source, const char *target, size_t n_rows,
                  size_t n_columns, enum bias bias) {
    scope_matrix(at, source, target, n_rows, n_columns);
    plan_bias(at, source, target, n_rows, 0, bias);
}

static void plan_rotated(const struct scope *at, const char *source, const char *target,
                         size_t n_rows, const struct attention_form *form) {
    const size_t paired_rows = form->pairs_neighbours ? at->config->head_size : 0;
    scope_transfer(at, (struct transfer){.source = tensor_name("%s.weight", source).text,
                                         .target = tensor_name("%s.weight", target).text,
                                         .n_rows = n_rows,
                                         .n_columns = at->config->width,
                                         .paired_rows = paired_rows});
    plan_bias(at, source, target, n_rows, paired_rows, form->input_bias);
}

void dense_attention(const struct scope *at, struct attention_form form) {
    const struct config *config = at->config;
    const size_t queries = config->n_heads * config->head_size;
    const size_t keys = config->n_kv_heads * config->head_size;
    plan_rotated(at, "self_attn.q_proj", "attn_q", form.has_gates ? 2 * queries : queries, &form);
    plan_rotated(at, "self_attn.k_proj", "attn_k", keys, &form);
    dense_linear(at, "self_attn.v_proj", "attn_v", keys, config->width, form.input_bias);
    dense_linear(at, "self_attn.o_proj", "attn_output", config->width, queries, form.output_bias);
}

void dense_head_norms(const struct scope *at) {
    scope_norm(at, "self_attn.q_norm", "attn_q_norm", at->config->head_size);
    scope_norm(at, "self_attn.k_norm", "attn_k_norm", at->config->head_size);
}

void dense_attention_norm(const struct scope *at) {
    scope_norm(at, "input_layernorm", "attn_norm", at->config->width);
}

void dense_ffn_norm(const struct scope *at, const char *target) {
    scope_norm(at, "post_attention_layernorm", target, at->config->width);
}

void dense_ffn(const struct scope *at, const char *module, const char *ending, size_t size,
               enum bias bias) {
    const struct scope ffn = scope_within(at, module, "");
    const size_t width = at->config->width;
    dense_linear(&ffn, "gate_proj|w1", tensor_name("ffn_gate%s", ending).text, size, width, bias);
    dense_linear(&ffn, "up_proj|w3", tensor_name("ffn_up%s", ending).text, size, width, bias);
    dense_linear(&ffn, "down_proj|w2", tensor_name("ffn_down%s", ending).text, width, size, bias);
}
