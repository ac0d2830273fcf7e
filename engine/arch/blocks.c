#include "engine/arch/blocks.h"

/* A matrix that reads the residual stream. Shares divide its rows. */
static struct matrix reading(const struct builder *b, const char *name, uint32_t n_rows,
                             struct range rows, bool bias) {
    const uint32_t width = b->model->info.width;
    return (struct matrix){name, n_rows, width, rows, {0, width}, .bias_name = bias ? name : NULL};
}

/* A matrix that writes to the residual stream. Shares divide its columns. */
static struct matrix writing(const struct builder *b, const char *name, uint32_t n_cols,
                             struct range cols, bool bias) {
    const uint32_t width = b->model->info.width;
    return (struct matrix){name, width, n_cols, {0, width}, cols, .bias_name = bias ? name : NULL};
}

/* Queries, keys and values have a matrix each, or lie one after another in attn_qkv. */
static void find_qkv(const struct builder *b, struct matrix qkv[3]) {
    static const char *const names[] = {"attn_q", "attn_k", "attn_v"};
    const uint32_t n_kv_heads = b->sizes.n_kv_heads, head_size = b->model->info.head_size;
    const uint32_t n_fused_rows = (b->sizes.n_heads + 2 * n_kv_heads) * head_size;
    for (uint32_t i = 0, n_earlier_rows = 0; i < 3; i++) {
        const uint32_t per_kv_head = head_size * (i == 0 ? b->sizes.n_heads / n_kv_heads : 1);
        qkv[i] = reading(b, names[i], n_kv_heads * per_kv_head,
                         range_times(b->share.kv_heads, per_kv_head), true);
        if (builder_has_tensor(b, "attn_qkv")) {
            const struct range rows = {n_earlier_rows + qkv[i].rows.first, qkv[i].rows.count};
            n_earlier_rows += qkv[i].n_rows;
            qkv[i] = reading(b, "attn_qkv", n_fused_rows, rows, true);
        }
    }
}

uint32_t block_attention(struct builder *b, uint32_t x, const char *norm) {
    if (b->share.kv_heads.count == 0)
        return NO_PART;
    x = build_norm(b, x, norm, b->model->info.width);
    const uint32_t head_size = b->model->info.head_size;
    struct matrix qkv[3];
    find_qkv(b, qkv);
    uint32_t queries = build_matmul(b, x, qkv[0]);      /* [rows][heads][head size] */
    uint32_t keys = build_matmul(b, x, qkv[1]);         /* [rows][KV heads][head size] */
    const uint32_t values = build_matmul(b, x, qkv[2]); /* likewise */
    if (builder_has_trait(b, HAS_HEAD_NORMS)) {
        queries = build_norm(b, queries, "attn_q_norm", head_size);
        keys = build_norm(b, keys, "attn_k_norm", head_size);
    }
    queries = build_rope(b, queries);
    keys = build_rope(b, keys);
    const uint32_t heads = build_pick(b, build_attention(b, queries, keys, values));
    return build_matmul(b, heads,
                        writing(b, "attn_output", b->sizes.n_heads * head_size, qkv[0].rows,
                                builder_has_trait(b, HAS_LAYER_BIASES)));
}

static uint32_t dense(struct builder *b, uint32_t x, bool bias) {
    const uint32_t width = b->sizes.ffn_width;
    const struct range rows = b->share.ffn;
    struct matrix gate = reading(b, "ffn_gate", width, rows, bias);
    struct matrix up = reading(b, "ffn_up", width, rows, bias);
    if (builder_has_trait(b, HAS_FUSED_GATE)) {
        gate = up = reading(b, "ffn_up", 2 * width, rows, bias);
        up.rows.first += width;
    }
    return build_matmul(b, build_gate(b, x, gate, up), writing(b, "ffn_down", width, rows, bias));
}

static uint32_t experts(struct builder *b, uint32_t x, bool bias) {
    static const char *const names[] = {"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"};
    const uint32_t n_experts = b->model->info.n_experts, width = b->model->info.width;
    const uint32_t hidden_width = b->sizes.ffn_width / n_experts;
    const struct range held = {b->share.ffn.first / hidden_width,
                               b->share.ffn.count / hidden_width};
    struct matrix stacks[3];
    for (size_t i = 0; i < 3; i++) {
        const uint32_t n_rows = i < 2 ? hidden_width : width, n_cols = i < 2 ? width : hidden_width;
        stacks[i] = (struct matrix){
            names[i],    n_experts * n_rows,     n_cols,   range_times(held, n_rows),
            {0, n_cols}, bias ? names[i] : NULL, n_experts};
    }
    const struct range all = {0, n_experts};
    return build_experts(b, x, reading(b, "ffn_gate_inp", n_experts, all, bias), stacks);
}

uint32_t block_ffn(struct builder *b, uint32_t x, const char *norm) {
    if (b->share.ffn.count == 0)
        return NO_PART;
    x = build_norm(b, x, norm, b->model->info.width);
    return (b->model->info.n_experts ? experts : dense)(b, x,
                                                        builder_has_trait(b, HAS_LAYER_BIASES));
}

uint32_t block_layer(struct builder *b, uint32_t x, const char *ffn_norm) {
    const uint32_t attended = block_attention(b, x, "attn_norm");
    x = build_pick(b, x);
    x = build_add(b, x, build_reduce(b, attended, x));
    return build_add(b, x, build_reduce(b, block_ffn(b, x, ffn_norm), x));
}

uint32_t block_output(struct builder *b, uint32_t x) {
    const char *name = builder_has_tensor(b, "output") ? "output" : "token_embd";
    struct matrix matrix = reading(b, name, b->model->info.n_vocab, b->share.vocabulary, false);
    matrix.bias_name = builder_has_trait(b, HAS_OUTPUT_BIAS) ? "output" : NULL;
    x = build_matmul(b, x, matrix);
    return b->model->logit_cap > 0 ? build_cap(b, x, b->model->logit_cap) : x;
}
