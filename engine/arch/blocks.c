#include "engine/arch/blocks.h"

#include <stdio.h>

uint32_t block_run(struct builder *b, uint32_t x, const char *norm, enum axis axis,
                   block_function *block) {
    b->axis = axis;
    return b->parts[axis].count ? block(b, build_norm(b, x, norm, b->model->info.width)) : NO_PART;
}

uint32_t block_add(struct builder *b, uint32_t x, uint32_t part) {
    return build_add(b, x, build_reduce(b, part, x));
}

/* With the bias of the same name, if the file has one. */
static struct matrix biased(struct matrix matrix, bool may_have_bias) {
    matrix.bias_name = may_have_bias ? matrix.name : NULL;
    return matrix;
}

/* Queries, keys and values have a matrix each, or lie one after another in attn_qkv. */
static void find_qkv(const struct builder *b, struct matrix qkv[3]) {
    static const char *const names[] = {"attn_q", "attn_k", "attn_v"};
    const struct attention_spec *spec = &b->spec.attention;
    const uint32_t n_fused_rows = (spec->n_heads + 2 * spec->n_kv_heads) * spec->head_size;
    for (uint32_t i = 0, n_earlier_rows = 0; i < 3; i++) {
        const uint32_t size = spec->head_size * (i == 0 ? spec->n_heads / spec->n_kv_heads : 1);
        qkv[i] = matrix_by_rows(b, names[i], spec->n_kv_heads, b->parts[AXIS_KV_HEADS], size);
        if (builder_has_tensor(b, "attn_qkv")) {
            const struct range rows = {n_earlier_rows + qkv[i].rows.first, qkv[i].rows.count};
            n_earlier_rows += qkv[i].n_rows;
            qkv[i] = matrix_by_rows(b, "attn_qkv", n_fused_rows, rows, 1);
        }
        qkv[i] = biased(qkv[i], true);
    }
}

uint32_t block_attention(struct builder *b, uint32_t x) {
    const struct attention_spec *spec = &b->spec.attention;
    struct matrix qkv[3];
    find_qkv(b, qkv);
    uint32_t queries = build_matmul(b, x, qkv[0]);      /* [rows][heads][head size] */
    uint32_t keys = build_matmul(b, x, qkv[1]);         /* [rows][KV heads][head size] */
    const uint32_t values = build_matmul(b, x, qkv[2]); /* likewise */
    if (builder_has_trait(b, HAS_HEAD_NORMS)) {
        queries = build_norm(b, queries, "attn_q_norm", spec->head_size);
        keys = build_norm(b, keys, "attn_k_norm", spec->head_size);
    }
    queries = build_rope(b, queries);
    keys = build_rope(b, keys);
    const uint32_t heads = build_pick(b, build_attention(b, queries, keys, values));
    const struct matrix output =
        matrix_by_columns(b, "attn_output", spec->n_heads * spec->head_size, qkv[0].rows, 1);
    return build_matmul(b, heads, biased(output, builder_has_trait(b, HAS_LAYER_BIASES)));
}

uint32_t block_dense(struct builder *b, uint32_t x, const char *suffix) {
    const bool bias = builder_has_trait(b, HAS_LAYER_BIASES);
    const uint32_t width = b->spec.ffn.width;
    const struct range rows = b->dense_rows;
    if (rows.count == 0)
        return NO_PART;
    char names[3][32];
    for (size_t i = 0; i < 3; i++)
        snprintf(names[i], sizeof *names, "ffn_%s%s", (const char *[]){"gate", "up", "down"}[i],
                 suffix);
    struct matrix gate = matrix_by_rows(b, names[0], width, rows, 1);
    struct matrix up = matrix_by_rows(b, names[1], width, rows, 1);
    if (builder_has_trait(b, HAS_FUSED_GATE)) {
        gate = up = matrix_by_rows(b, names[1], 2 * width, rows, 1);
        up.rows.first += width;
    }
    return build_matmul(b, build_gate(b, x, biased(gate, bias), biased(up, bias)),
                        biased(matrix_by_columns(b, names[2], width, rows, 1), bias));
}

/* The matrices of the experts that this share holds, each of `n_rows` by `n_cols`. */
static struct matrix stack(const struct builder *b, const char *name, uint32_t n_rows,
                           uint32_t n_cols) {
    const struct ffn_spec *spec = &b->spec.ffn;
    const struct range rows = b->parts[AXIS_FFN];
    const struct range held = {rows.first / spec->expert_width, rows.count / spec->expert_width};
    return biased((struct matrix){.name = name,
                                  .n_rows = spec->n_experts * n_rows,
                                  .n_cols = n_cols,
                                  .rows = range_times(held, n_rows),
                                  .cols = {0, n_cols},
                                  .n_stacked = spec->n_experts},
                  builder_has_trait(b, HAS_LAYER_BIASES));
}

uint32_t block_experts(struct builder *b, uint32_t x) {
    const uint32_t n_experts = b->spec.ffn.n_experts, hidden = b->spec.ffn.expert_width;
    const uint32_t width = b->model->info.width;
    const struct matrix router =
        matrix_by_rows(b, "ffn_gate_inp", 1, (struct range){0, 1}, n_experts);
    const uint32_t routes =
        build_route(b, x, biased(router, builder_has_trait(b, HAS_LAYER_BIASES)));
    struct matrix stacks[] = {stack(b, "ffn_gate_exps", hidden, width),
                              stack(b, "ffn_up_exps", hidden, width),
                              stack(b, "ffn_down_exps", width, hidden)};
    if (builder_has_tensor(b, "ffn_gate_up_exps")) {
        stacks[0] = stack(b, "ffn_gate_up_exps", 2 * hidden, width);
        stacks[1].name = NULL;
    }
    return build_experts(b, x, routes, stacks);
}

uint32_t block_ffn(struct builder *b, uint32_t x) {
    return b->spec.ffn.n_experts ? block_experts(b, x) : block_dense(b, x, "");
}

uint32_t block_layer(struct builder *b, uint32_t x, const char *ffn_norm) {
    const uint32_t attended = block_run(b, x, "attn_norm", AXIS_KV_HEADS, block_attention);
    x = block_add(b, build_pick(b, x), attended);
    return block_add(b, x, block_run(b, x, ffn_norm, AXIS_FFN, block_ffn));
}

uint32_t block_output(struct builder *b, uint32_t x) {
    const char *name = builder_has_tensor(b, "output") ? "output" : "token_embd";
    struct matrix matrix =
        matrix_by_rows(b, name, b->model->info.n_vocab, b->parts[AXIS_VOCABULARY], 1);
    matrix.bias_name = builder_has_trait(b, HAS_OUTPUT_BIAS) ? "output" : NULL;
    x = build_matmul(b, x, matrix);
    return b->model->logit_cap > 0 ? build_cap(b, x, b->model->logit_cap) : x;
}
