/* Qwen3.5 and Qwen3-Next: gated delta nets, with gated attention in every fourth layer.
 *
 * The two differ only in how a delta net's inputs lie in the file. Qwen3.5 orders its value heads
 * so that head j reads key head j mod n, of n. Qwen3-Next keeps those of one key head together. */
#include "engine/arch/models/qwen35.h"

uint32_t qwen35_attend(struct builder *b, uint32_t x, const uint32_t qkv[3]) {
    (void)x;
    return build_attention(b, qkv[0], qkv[1], qkv[2]);
}

/*  q, gate = attn_q x, head by head      k = attn_k x      v = attn_v x
 *  y = attn_output (attention(rope(norm q), rope(norm k), v) * sigmoid(gate))  */
uint32_t qwen35_attention(struct builder *b, uint32_t x, attending *attend) {
    const struct attention_spec *spec = &b->spec.attention;
    const uint32_t size = spec->head_size;
    const struct range kv_heads = b->parts[AXIS_KV_HEADS], heads = builder_heads(b);

    const uint32_t both =
        build_matmul(b, x, matrix_by_rows(b, "attn_q", spec->n_heads, heads, 2 * size));
    uint32_t k = build_matmul(b, x, matrix_by_rows(b, "attn_k", spec->n_kv_heads, kv_heads, size));
    uint32_t v = build_matmul(b, x, matrix_by_rows(b, "attn_v", spec->n_kv_heads, kv_heads, size));
    uint32_t q = build_slice(b, both, 2 * size, (struct range){0, size});
    const uint32_t gate = build_slice(b, both, 2 * size, (struct range){size, size});

    q = build_rope(b, build_norm(b, q, "attn_q_norm", size));
    k = build_rope(b, build_norm(b, k, "attn_k_norm", size));
    v = build_modulate(b, attend(b, x, (uint32_t[]){q, k, v}), MODULATE_SIGMOID, gate);
    return block_heads_out(b, build_pick(b, v), size);
}

static uint32_t gated_attention(struct builder *b, uint32_t x) {
    return qwen35_attention(b, x, qwen35_attend);
}

/* Consecutive value heads, which a share takes together, and their inputs. */
struct value_heads {
    struct range heads;
    bool is_tiled;
    uint32_t v, z, beta, alpha;
};

/* The channels of attn_qkv, and of the convolution: all queries, all keys, and all values. */
enum part { QUERIES, KEYS, VALUES };

static struct channels channels_of(const struct builder *b, enum part part, struct range heads) {
    const struct delta_spec *spec = &b->spec.delta;
    const uint32_t key_width = spec->n_key_heads * spec->key_size;
    struct range own = range_times(heads, part == VALUES ? spec->value_size : spec->key_size);
    own.first += part * key_width;
    return (struct channels){.total = 2 * key_width + spec->n_value_heads * spec->value_size,
                             .own = own};
}

/* Qwen3-Next's first files have ssm_in, with each key head's query, key, values and gates. */
static uint32_t project_interleaved(struct builder *b, uint32_t x, uint32_t *k,
                                    struct value_heads *own) {
    const struct delta_spec *spec = &b->spec.delta;
    const uint32_t n_k = spec->key_size,
                   n_v = spec->n_value_heads / spec->n_key_heads * spec->value_size;
    const uint32_t period = 2 * n_k + 2 * n_v;
    const uint32_t all = build_matmul(
        b, x,
        matrix_by_rows(b, "ssm_in", spec->n_key_heads, b->parts[AXIS_RECURRENT_HEADS], period));
    *k = build_slice(b, all, period, (struct range){n_k, n_k});
    own->v = build_slice(b, all, period, (struct range){2 * n_k, n_v});
    own->z = build_slice(b, all, period, (struct range){2 * n_k + n_v, n_v});
    return build_slice(b, all, period, (struct range){0, n_k});
}

/* Newer files hold attn_qkv and then attn_gate in one tensor. */
static uint32_t project_merged(struct builder *b, uint32_t x, struct matrix matrix, bool is_gate) {
    const uint32_t n_qkv = channels_of(b, QUERIES, (struct range){0}).total;
    const uint32_t n_gates = b->spec.delta.n_value_heads * b->spec.delta.value_size;
    return build_matmul(
        b, x, matrix_merged(b, matrix, "attn_qkv_gate", is_gate ? n_qkv : 0, n_qkv + n_gates));
}

static uint32_t project(struct builder *b, uint32_t x, enum part part, struct range heads) {
    const struct channels rows = channels_of(b, part, heads);
    return project_merged(b, x, matrix_by_rows(b, "attn_qkv", rows.total, rows.own, 1), false);
}

static uint32_t convolve(struct builder *b, uint32_t x, enum part part, struct range heads) {
    return build_convolve(b, x, "ssm_conv1d", channels_of(b, part, heads),
                          (struct taps){.count = b->spec.delta.n_taps});
}

static void project_values(struct builder *b, uint32_t x, struct value_heads *own) {
    const struct delta_spec *spec = &b->spec.delta;
    own->v = project(b, x, VALUES, own->heads);
    own->z = project_merged(
        b, x, matrix_by_rows(b, "attn_gate", spec->n_value_heads, own->heads, spec->value_size),
        true);
}

/*  q, k, v = silu(convolution(attn_qkv x))      z = attn_gate x
 *  o = delta_rule(q, k, v, sigmoid(beta), exp(ssm_a softplus(alpha + ssm_dt)))
 *  y = ssm_out (norm(o) * silu(z))
 * `q` and `k` have been convolved. */
static uint32_t delta_net(struct builder *b, uint32_t q, uint32_t k, struct value_heads own) {
    const struct delta_spec *spec = &b->spec.delta;
    const uint32_t v = convolve(b, own.v, VALUES, own.heads);
    uint32_t o =
        build_delta_net(b, (uint32_t[]){q, k, v, own.beta, own.alpha}, own.heads, own.is_tiled);
    o = build_modulate(b, build_norm(b, o, "ssm_norm", spec->value_size), spec->gate, own.z);
    return build_matmul(
        b, build_pick(b, o),
        matrix_by_columns(b, "ssm_out", spec->n_value_heads, own.heads, spec->value_size));
}

/* Newer files hold ssm_beta and then ssm_alpha in one tensor. */
static uint32_t project_scalars(struct builder *b, uint32_t x, struct range heads,
                                bool are_alphas) {
    const uint32_t n = b->spec.delta.n_value_heads;
    const struct matrix own = matrix_by_rows(b, are_alphas ? "ssm_alpha" : "ssm_beta", n, heads, 1);
    return build_matmul(b, x, matrix_merged(b, own, "ssm_beta_alpha", are_alphas ? n : 0, 2 * n));
}

/* A share with some of the key heads has a range of value heads in each round of n. */
uint32_t qwen35_delta_net(struct builder *b, uint32_t x) {
    const struct delta_spec *spec = &b->spec.delta;
    const struct range key_heads = b->parts[AXIS_RECURRENT_HEADS];
    const uint32_t n_heads = spec->n_value_heads;
    const bool is_whole = key_heads.count == spec->n_key_heads;
    uint32_t q = project(b, x, QUERIES, key_heads), k = project(b, x, KEYS, key_heads);
    q = convolve(b, q, QUERIES, key_heads);
    k = convolve(b, k, KEYS, key_heads);
    uint32_t y = NO_PART;
    for (uint32_t first = 0; first < n_heads; first += is_whole ? n_heads : spec->n_key_heads) {
        struct value_heads own = {
            .heads = {first + key_heads.first, is_whole ? n_heads : key_heads.count},
            .is_tiled = true};
        project_values(b, x, &own);
        own.beta = project_scalars(b, x, own.heads, false);
        own.alpha = project_scalars(b, x, own.heads, true);
        y = build_add(b, y, delta_net(b, q, k, own));
    }
    return y;
}

/* ssm_ba has each key head's betas, and then its alphas. */
static uint32_t grouped_delta_net(struct builder *b, uint32_t x) {
    const struct delta_spec *spec = &b->spec.delta;
    const struct range key_heads = b->parts[AXIS_RECURRENT_HEADS];
    const uint32_t n = spec->n_value_heads / spec->n_key_heads;
    struct value_heads own = {.heads = range_times(key_heads, n)};
    const uint32_t both =
        build_matmul(b, x, matrix_by_rows(b, "ssm_ba", spec->n_key_heads, key_heads, 2 * n));
    uint32_t q, k;
    if (builder_find_tensor(b, "ssm_in")) {
        q = project_interleaved(b, x, &k, &own);
    } else {
        q = project(b, x, QUERIES, key_heads);
        k = project(b, x, KEYS, key_heads);
        project_values(b, x, &own);
    }
    own.beta = build_slice(b, both, 2 * n, (struct range){0, n});
    own.alpha = build_slice(b, both, 2 * n, (struct range){n, n});
    q = convolve(b, q, QUERIES, key_heads);
    k = convolve(b, k, KEYS, key_heads);
    return delta_net(b, q, k, own);
}

/*  y = experts(x) + shared_expert(x) * sigmoid(ffn_gate_inp_shexp x)  */
uint32_t qwen35_mixture(struct builder *b, uint32_t x) {
    uint32_t shared = block_dense(b, x, "_shexp");
    if (shared != NO_PART) {
        const uint32_t gate =
            build_matmul(b, x, matrix_by_rows(b, "ffn_gate_inp_shexp", 1, (struct range){0, 1}, 1));
        shared = build_modulate(b, shared, MODULATE_SIGMOID, gate);
    }
    return build_add(b, shared, block_experts(b, x));
}

static uint32_t layer(struct builder *b, uint32_t x, block_function *recurrent) {
    const uint32_t mixed = b->spec.attention.n_heads
                               ? block_run(b, x, "attn_norm", AXIS_KV_HEADS, gated_attention)
                               : block_run(b, x, "attn_norm", AXIS_RECURRENT_HEADS, recurrent);
    x = block_add(b, build_pick(b, x), mixed);
    return block_add(b, x,
                     block_run(b, x, "post_attention_norm", AXIS_FFN,
                               b->spec.ffn.n_experts ? qwen35_mixture : block_ffn));
}

static uint32_t qwen35_layer(struct builder *b, uint32_t x) {
    return layer(b, x, qwen35_delta_net);
}

static uint32_t qwen3next_layer(struct builder *b, uint32_t x) {
    return layer(b, x, grouped_delta_net);
}

#define HYBRID(own_name, ffn_traits, own_layer)                                    \
    {                                                                              \
        .name = (own_name), .pairing = ROPE_HALVES, .activation = ACTIVATION_SILU, \
        .traits = HAS_DELTA_NETS | HAS_DORMANT_WINDOW | HAS_NEXTN | (ffn_traits),  \
        .layer = (own_layer)                                                       \
    }

const struct architecture qwen35_architecture = HYBRID("qwen35", HAS_DENSE_FFN, qwen35_layer);
const struct architecture qwen35moe_architecture =
    HYBRID("qwen35moe", HAS_EXPERTS | HAS_SHARED_EXPERT, qwen35_layer);
const struct architecture qwen3next_architecture =
    HYBRID("qwen3next", HAS_EXPERTS | HAS_SHARED_EXPERT, qwen3next_layer);
