/* The cache holds one latent c for each position, from which every head's key and value would be
 * made. They never are: a query goes through its head's key matrix instead, and the weighted sum of
 * the latents through its value matrix. A tensor split cuts the heads, and repeats the rest. */
#include "engine/arch/latent.h"

#include <math.h>

#include "engine/arch/lanes.h"

/* The first files have no keys with "_mla", and the heads' true sizes in the usual ones. */
static bool read_head_size(const struct model *model, const char *key, const char *older_key,
                           uint32_t *size, struct error *err) {
    return model_get_count(model, model_has_key(model, key) ? key : older_key, MAX_WIDTH, size,
                           err) &&
           model_check_head_size(*size, err);
}

bool latent_read_spec(const struct model *model, uint32_t layer, struct attention_spec *spec,
                      struct error *err) {
    struct latent_spec *latent = &spec->latent;
    if (!model_get_layer_count(model, "attention.head_count", layer, MAX_SHARING_HEADS,
                               &spec->n_heads, err) ||
        !model_get_size(model, "attention.q_lora_rank", MAX_WIDTH, &latent->q_rank, err) ||
        !model_get_count(model, "attention.kv_lora_rank", MAX_HEAD_SIZE, &latent->kv_rank, err) ||
        !read_head_size(model, "attention.key_length_mla", "attention.key_length", &spec->head_size,
                        err) ||
        !read_head_size(model, "attention.value_length_mla", "attention.value_length",
                        &latent->value_size, err) ||
        !(model_has_trait(model, HAS_NO_ROPE) ||
          model_get_count(model, "rope.dimension_count", spec->head_size - 1, &latent->rotary_size,
                          err)) ||
        !model_get_float(model, "attention.scale", 0, 1e9, &spec->score_scale, err))
        return false;
    spec->n_kv_heads = spec->n_heads;
    if (spec->score_scale == 0)
        spec->score_scale = 1 / sqrtf((float)spec->head_size);
    return true;
}

uint32_t latent_of_queries(struct builder *b, uint32_t x) {
    const uint32_t rank = b->spec.attention.latent.q_rank;
    return rank ? build_norm(b,
                             build_matmul(b, x, matrix_of("attn_q_a", rank, b->model->info.width)),
                             "attn_q_a_norm", rank)
                : x;
}

/* The publishers also divide the ranks by constants, which changes no choice. */
uint32_t latent_select(struct builder *b, uint32_t x, uint32_t latent, uint32_t keys,
                       struct part_rope turning) {
    const struct attention_spec *spec = &b->spec.attention;
    const uint32_t n_heads = spec->indexer.n_heads;
    uint32_t q = build_matmul(
        b, latent,
        matrix_of("indexer.attn_q_b", n_heads * spec->indexer.head_size, spec->latent.q_rank));
    q = turning.head_size ? build_part_rope(b, q, turning) : q;
    return build_index(
        b, q, keys, build_matmul(b, x, matrix_of("indexer.proj", n_heads, b->model->info.width)));
}

/*  key = layer_norm(indexer.attn_k x), which turns, or is pooled by a softmax of gates  */
static uint32_t select_positions(struct builder *b, uint32_t x, uint32_t latent) {
    const struct attention_spec *spec = &b->spec.attention;
    const uint32_t size = spec->indexer.head_size, ratio = spec->indexer.ratio;
    const uint32_t width = b->model->info.width;
    const struct part_rope turning = {.head_size = spec->latent.rotary_size ? size : 0};
    if (spec->is_borrowed)
        return lanes_read(b, spec->lane);
    float epsilon = 1e-6F;
    b->failed = b->failed ||
                !model_get_float(b->model, "attention.layer_norm_epsilon", 0, 1, &epsilon, b->err);
    uint32_t key = build_matmul(b, x, matrix_of("indexer.attn_k", size, width));
    key = build_layer_norm(b, key, "indexer.k_norm", size, epsilon);
    key = turning.head_size ? build_part_rope(b, key, turning) : key;
    if (ratio > 1)
        key = build_pool(b, key,
                         build_matmul(b, x, matrix_of("indexer_compressor_gate", size, width)),
                         (struct pooling_spec){
                             .size = size, .ratio = ratio, .biases = "indexer_compressor_ape"});
    key = build_store(b, key, (struct row_cache){.size = size, .ratio = ratio});
    const uint32_t selection = latent_select(b, x, latent, key, turning);
    if (spec->lane)
        b->lanes[spec->lane] = selection;
    return selection;
}

/* The heads' matrices for queries, or for values. The first files have both in attn_kv_b, where
 * those for queries are not yet transposed. Some halves have no dimension for the heads. */
static struct matrix head_matrices(const struct builder *b, bool are_for_values) {
    const struct attention_spec *spec = &b->spec.attention;
    const uint32_t rank = spec->latent.kv_rank, n_values = spec->latent.value_size;
    const uint32_t n_plain = spec->head_size - spec->latent.rotary_size;
    struct matrix stack =
        are_for_values
            ? matrix_of_units("attn_v_b", spec->n_heads, builder_heads(b), n_values, rank)
            : matrix_of_units("attn_k_b", spec->n_heads, builder_heads(b), rank, n_plain);
    const struct gguf_tensor *half = builder_find_tensor(b, stack.name);
    stack.n_stacked = half && half->dims[2] == 1 ? 0 : spec->n_heads;
    if (half || !builder_find_tensor(b, "attn_kv_b"))
        return stack;
    stack.name = "attn_kv_b";
    stack.view = (struct weight_view){.period = n_plain + n_values,
                                      .run = are_for_values ? (struct range){n_plain, n_values}
                                                            : (struct range){0, n_plain},
                                      .is_transposed = !are_for_values};
    return stack;
}

/*  [c, kr] = attn_kv_a_mqa x      [qp, qr] = attn_q_b norm(attn_q_a x), head by head
 *  score = (attn_k_b qp) . norm(c) + rope(qr) . rope(kr)
 *  y = attn_output (attn_v_b (the sum of softmax(score) norm(c)))  */
uint32_t latent_attention(struct builder *b, uint32_t x) {
    const struct attention_spec *spec = &b->spec.attention;
    const uint32_t rank = spec->latent.kv_rank, n_rotary = spec->latent.rotary_size;
    const uint32_t size = spec->head_size, width = b->model->info.width;
    const struct range heads = builder_heads(b);
    const struct part_rope turning = {.head_size = n_rotary};
    uint32_t inputs[MAX_OP_INPUTS] = {0};

    b->axis = AXIS_NONE;
    uint32_t c = build_matmul(b, x, matrix_of("attn_kv_a_mqa", rank + n_rotary, width));
    const uint32_t latent = latent_of_queries(b, x);
    if (n_rotary) {
        const uint32_t key = build_slice(b, c, rank + n_rotary, (struct range){rank, n_rotary});
        inputs[ATTENTION_ROTARY_KEYS] =
            build_store(b, build_part_rope(b, key, turning), (struct row_cache){.size = n_rotary});
        c = build_slice(b, c, rank + n_rotary, (struct range){0, rank});
    }
    inputs[ATTENTION_KEYS] = inputs[ATTENTION_VALUES] =
        build_store(b, build_norm(b, c, "attn_kv_a_norm", rank),
                    (struct row_cache){.size = rank, .is_coarse = true});
    inputs[ATTENTION_SELECTION] = spec->indexer.top_k ? select_positions(b, x, latent) : 0;

    b->axis = AXIS_KV_HEADS;
    if (heads.count == 0)
        return NO_PART;
    const uint32_t q_rank = spec->latent.q_rank;
    uint32_t q = build_matmul(b, latent,
                              matrix_of_units(q_rank ? "attn_q_b" : "attn_q", spec->n_heads, heads,
                                              size, q_rank ? q_rank : width));
    if (n_rotary) {
        const uint32_t part = build_slice(b, q, size, (struct range){size - n_rotary, n_rotary});
        inputs[ATTENTION_ROTARY_QUERIES] = build_part_rope(b, part, turning);
        q = build_slice(b, q, size, (struct range){0, size - n_rotary});
    }
    inputs[ATTENTION_QUERIES] = build_grouped(b, q, head_matrices(b, false), heads.count);
    const uint32_t sums = build_pick(b, build_row_attention(b, inputs));
    return block_heads_out(b, build_grouped(b, sums, head_matrices(b, true), heads.count),
                           spec->latent.value_size);
}
