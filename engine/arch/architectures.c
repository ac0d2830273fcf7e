/* The architectures: a row each, and the layers that they are made of. */
#include "engine/arch/builder.h"
#include "engine/base/numbers.h"

static struct range times(struct range range, uint32_t factor) {
    return (struct range){range.first * factor, range.count * factor};
}

/* A matrix that reads the residual stream. Shares divide its rows. */
static struct matrix reading(const struct builder *b, const char *name, uint32_t n_rows,
                             struct range rows, bool bias) {
    const uint32_t width = b->model->info.width;
    return (struct matrix){name, n_rows, width, rows, {0, width}, bias ? name : NULL};
}

/* A matrix that writes to the residual stream. Shares divide its columns. */
static struct matrix writing(const struct builder *b, const char *name, uint32_t n_cols,
                             struct range cols, bool bias) {
    const uint32_t width = b->model->info.width;
    return (struct matrix){name, width, n_cols, {0, width}, cols, bias ? name : NULL};
}

/* Queries, keys and values have a matrix each, or lie one after another in attn_qkv. */
static void find_qkv(const struct builder *b, struct matrix qkv[3]) {
    static const char *const names[] = {"attn_q", "attn_k", "attn_v"};
    const uint32_t n_kv_heads = b->sizes.n_kv_heads, head_size = b->model->info.head_size;
    const uint32_t n_fused_rows = (b->sizes.n_heads + 2 * n_kv_heads) * head_size;
    for (uint32_t i = 0, n_earlier_rows = 0; i < 3; i++) {
        const uint32_t per_kv_head = head_size * (i == 0 ? b->sizes.n_heads / n_kv_heads : 1);
        qkv[i] = reading(b, names[i], n_kv_heads * per_kv_head,
                         times(b->share.kv_heads, per_kv_head), true);
        if (builder_has_tensor(b, "attn_qkv")) {
            const struct range rows = {n_earlier_rows + qkv[i].rows.first, qkv[i].rows.count};
            n_earlier_rows += qkv[i].n_rows;
            qkv[i] = reading(b, "attn_qkv", n_fused_rows, rows, true);
        }
    }
}

static uint32_t attention(struct builder *b, uint32_t x) {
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

static uint32_t feed_forward(struct builder *b, uint32_t x) {
    const uint32_t width = b->sizes.ffn_width;
    const bool bias = builder_has_trait(b, HAS_LAYER_BIASES);
    const uint32_t hidden = build_gate(b, x, reading(b, "ffn_gate", width, b->share.ffn, bias),
                                       reading(b, "ffn_up", width, b->share.ffn, bias));
    return build_matmul(b, hidden, writing(b, "ffn_down", width, b->share.ffn, bias));
}

static uint32_t llama_layer(struct builder *b, uint32_t x) {
    const uint32_t width = b->model->info.width;
    const uint32_t attended =
        b->share.kv_heads.count ? attention(b, build_norm(b, x, "attn_norm", width)) : NO_PART;
    x = build_pick(b, x);
    x = build_add(b, x, build_reduce(b, attended, x));
    const uint32_t fed =
        b->share.ffn.count ? feed_forward(b, build_norm(b, x, "ffn_norm", width)) : NO_PART;
    return build_add(b, x, build_reduce(b, fed, x));
}

static uint32_t llama_hidden(struct builder *b, uint32_t x) {
    return build_norm(b, x, "output_norm", b->model->info.width);
}

static uint32_t llama_output(struct builder *b, uint32_t x) {
    const char *name = builder_has_tensor(b, "output") ? "output" : "token_embd";
    struct matrix matrix = reading(b, name, b->model->info.n_vocab, b->share.vocabulary, false);
    matrix.bias_name = builder_has_trait(b, HAS_OUTPUT_BIAS) ? "output" : NULL;
    return build_matmul(b, x, matrix);
}

static const struct architecture architectures[] = {
    {"llama", ROPE_ADJACENT, HAS_ROPE_FACTORS | HAS_LAYER_BIASES, NULL, llama_layer, llama_hidden,
     llama_output},
    {"qwen2", ROPE_HALVES, HAS_OUTPUT_BIAS, NULL, llama_layer, llama_hidden, llama_output},
    {"qwen3", ROPE_HALVES, HAS_HEAD_NORMS, "cls.output.weight", llama_layer, llama_hidden,
     llama_output},
    {"ernie4_5", ROPE_ADJACENT, 0, "blk.*.attn_output.bias", llama_layer, llama_hidden,
     llama_output},
};

const struct architecture *architecture_find(struct gguf_string name, struct error *err) {
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        if (gguf_string_is(name, architectures[i].name))
            return &architectures[i];
    struct buffer names = {0};
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        buffer_printf(&names, "%s%s", i ? ", " : "", architectures[i].name);
    error_set(err, "the architecture \"%s\" is not supported (the supported ones are %s)",
              gguf_quote(name).text, buffer_text(&names));
    buffer_free(&names);
    return NULL;
}
