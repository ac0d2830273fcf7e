#include "engine/arch/blocks.h"

#include <stdio.h>

#include "engine/arch/lanes.h"

uint32_t block_run(struct builder *b, uint32_t x, const char *norm, enum axis axis,
                   block_function *block) {
    b->axis = axis;
    const bool runs = b->parts[axis].count || (axis == AXIS_KV_HEADS && lanes_must_make_whole(b));
    return runs ? block(b, build_norm(b, x, norm, b->model->info.width)) : NO_PART;
}

uint32_t block_add(struct builder *b, uint32_t x, uint32_t part) {
    return build_add(b, x, build_reduce(b, part, x));
}

/* With the bias of the same name, if the file has one. */
static struct matrix biased(struct matrix matrix, bool may_have_bias) {
    matrix.bias_name = may_have_bias ? matrix.name : NULL;
    return matrix;
}

uint32_t block_add_normalised(struct builder *b, uint32_t x, uint32_t part, const char *norm) {
    return build_add(b, x, build_norm(b, build_reduce(b, part, x), norm, b->model->info.width));
}

/* They have a matrix each, or lie one after another in attn_qkv. */
void block_qkv(struct builder *b, uint32_t x, uint32_t qkv[3]) {
    static const char *const names[] = {"attn_q", "attn_k", "attn_v"};
    const struct attention_spec *spec = &b->spec.attention;
    const uint32_t n_fused_rows = (spec->n_heads + 2 * spec->n_kv_heads) * spec->head_size;
    for (uint32_t i = 0, n_earlier_rows = 0; i < 3; i++) {
        const struct matrix own =
            matrix_by_rows(b, names[i], i == 0 ? spec->n_heads : spec->n_kv_heads,
                           i == 0 ? builder_heads(b) : b->parts[AXIS_KV_HEADS], spec->head_size);
        qkv[i] = build_matmul(
            b, x, biased(matrix_merged(b, own, "attn_qkv", n_earlier_rows, n_fused_rows), true));
        n_earlier_rows += own.n_rows;
    }
}

uint32_t block_heads_out(struct builder *b, uint32_t heads, uint32_t head_size) {
    const struct matrix output =
        matrix_by_columns(b, "attn_output", b->spec.attention.n_heads, builder_heads(b), head_size);
    return build_matmul(b, heads, biased(output, builder_has_trait(b, HAS_LAYER_BIASES)));
}

uint32_t block_attention(struct builder *b, uint32_t x) {
    const uint32_t size = b->spec.attention.head_size;
    uint32_t qkv[3]; /* each [rows][its heads][head size] */
    block_qkv(b, x, qkv);
    uint32_t queries = qkv[0], keys = qkv[1];
    if (builder_has_trait(b, HAS_HEAD_NORMS) ||
        (builder_has_trait(b, MAY_HAVE_HEAD_NORMS) && builder_find_tensor(b, "attn_q_norm"))) {
        queries = build_norm(b, queries, "attn_q_norm", size);
        keys = build_norm(b, keys, "attn_k_norm", size);
    }
    queries = build_rope(b, queries);
    keys = build_rope(b, keys);
    return block_heads_out(b, build_pick(b, build_attention(b, queries, keys, qkv[2])), size);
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

uint32_t block_routed_experts(struct builder *b, uint32_t x, uint32_t routed) {
    const uint32_t n_experts = b->spec.ffn.n_experts, hidden = b->spec.ffn.expert_width;
    const uint32_t width = b->model->info.width;
    const struct matrix router =
        matrix_by_rows(b, "ffn_gate_inp", 1, (struct range){0, 1}, n_experts);
    const uint32_t lane = builder_has_trait(b, HAS_NAMED_EXPERTS) ? b->spec.input_lane : 0;
    const uint32_t named = lane ? build_pick(b, lanes_read(b, lane)) : 0;
    const uint32_t routes =
        build_route(b, routed, biased(router, builder_has_trait(b, HAS_LAYER_BIASES)), named);
    struct matrix stacks[] = {stack(b, "ffn_gate_exps", hidden, width),
                              stack(b, "ffn_up_exps", hidden, width),
                              stack(b, "ffn_down_exps", width, hidden)};
    if (builder_find_tensor(b, "ffn_gate_up_exps")) {
        stacks[0] = stack(b, "ffn_gate_up_exps", 2 * hidden, width);
        stacks[1].name = NULL;
    }
    return build_experts(b, x, routes, stacks);
}

uint32_t block_experts(struct builder *b, uint32_t x) {
    return block_routed_experts(b, x, x);
}

uint32_t block_ffn(struct builder *b, uint32_t x) {
    if (!b->spec.ffn.n_experts)
        return block_dense(b, x, "");
    const uint32_t shared = block_dense(b, x, "_shexp");
    return build_add(b, shared, block_experts(b, x));
}

uint32_t block_layer(struct builder *b, uint32_t x, block_function *attention,
                     const char *ffn_norm) {
    const uint32_t attended = block_run(b, x, "attn_norm", AXIS_KV_HEADS, attention);
    x = block_add(b, build_pick(b, x), attended);
    return block_add(b, x, block_run(b, x, ffn_norm, AXIS_FFN, block_ffn));
}

uint32_t block_final_norm(struct builder *b, uint32_t x) {
    static const char own[] = "nextn.shared_head_norm";
    if (builder_is_in_nextn(b) && builder_find_tensor(b, own))
        return build_norm(b, x, own, b->model->info.width);
    builder_start_layer(b, b->model->info.n_layers);
    b->next_weight += FINAL_NORM_HANDLE;
    return build_norm(b, x, "output_norm", b->model->info.width);
}

uint32_t block_output(struct builder *b, uint32_t x) {
    const char *name = builder_find_tensor(b, "output") ? "output" : "token_embd";
    struct matrix matrix =
        matrix_by_rows(b, name, b->model->info.n_vocab, b->parts[AXIS_VOCABULARY], 1);
    matrix.bias_name = builder_has_trait(b, HAS_OUTPUT_BIAS) ? "output" : NULL;
    x = build_matmul(b, x, matrix);
    return b->model->logit_cap > 0 ? build_cap(b, x, b->model->logit_cap) : x;
}
