/* MiniMax-M2: DeepSeek's router, and queries and keys that are each normed across all heads. */
#include "engine/arch/blocks.h"
#include "engine/arch/tensors.h"

/* `squares` has the sums over all shares, for the queries and for the keys. */
static uint32_t norm_across(struct builder *b, uint32_t x, uint32_t squares, bool is_of_keys) {
    const struct attention_spec *spec = &b->spec.attention;
    const struct range heads = is_of_keys ? b->parts[AXIS_KV_HEADS] : builder_heads(b);
    const struct vector weight = {.name = is_of_keys ? "attn_k_norm" : "attn_q_norm",
                                  .length = (is_of_keys ? spec->n_kv_heads : spec->n_heads) *
                                            spec->head_size,
                                  .own = range_times(heads, spec->head_size)};
    const struct activating inverse_rms = {.function = FUNCTION_INVERSE_ROOT,
                                           .scale = 1 / (float)weight.length,
                                           .offset = b->model->norm_epsilon,
                                           .gain = 1};
    const uint32_t factor = build_activate(
        b, build_slice(b, squares, 2, (struct range){is_of_keys, 1}), inverse_rms, 0);
    x = build_op(b, (struct op){OP_EXPAND, {x, factor}, .streams.n_streams = 1});
    return build_scale(b, x, 1, tensors_add_vector(b, weight));
}

/* A share without heads still takes part in the sum of squares. Shares that have the same KV head
 * each add a part of its square, so that it counts once. */
static uint32_t attention(struct builder *b, uint32_t x) {
    const uint32_t size = b->spec.attention.head_size, width = b->model->info.width;
    const uint32_t n_kv_heads = b->parts[AXIS_KV_HEADS].count;
    b->axis = AXIS_KV_HEADS;
    if (n_kv_heads == 0) {
        build_exact_reduce(b, NO_PART, build_slice(b, x, width, (struct range){0, 2}));
        return NO_PART;
    }
    uint32_t qkv[3];
    block_qkv(b, build_norm(b, x, "attn_norm", width), qkv);
    uint32_t squares = build_dot(b, qkv[0], qkv[0], builder_heads(b).count * size);
    uint32_t of_keys = build_dot(b, qkv[1], qkv[1], n_kv_heads * size);
    const uint32_t n_queries = b->spec.attention.n_heads / b->spec.attention.n_kv_heads;
    if (builder_heads(b).count < n_queries)
        of_keys =
            build_scale(b, of_keys, (float)builder_heads(b).count / (float)n_queries, HANDLE_NONE);
    squares = build_join(b, squares, of_keys);
    squares = build_exact_reduce(b, squares, squares);
    const uint32_t q = build_rope(b, norm_across(b, qkv[0], squares, false));
    const uint32_t k = build_rope(b, norm_across(b, qkv[1], squares, true));
    return block_heads_out(b, build_pick(b, build_attention(b, q, k, qkv[2])), size);
}

static uint32_t layer(struct builder *b, uint32_t x) {
    const uint32_t attended = attention(b, x);
    x = block_add(b, build_pick(b, x), attended);
    return block_add(b, x, block_run(b, x, "ffn_norm", AXIS_FFN, block_ffn));
}

const struct architecture minimax_m2_architecture = {
    .name = "minimax-m2",
    .pairing = ROPE_HALVES,
    .activation = ACTIVATION_SILU,
    .traits = HAS_EXPERTS | HAS_BIASED_ROUTER,
    .routing = {.gating = GATING_SIGMOID, .normalises = true},
    .layer = layer,
};
