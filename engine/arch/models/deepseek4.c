/* DeepSeek V4: four residual streams, and attention to a short window and to pooled blocks of the
 * past. One cached row is the key and the value of all heads. The first layers take their experts
 * from a table, by the token. */
#include <stdio.h>

#include "engine/arch/indexer.h"
#include "engine/arch/latent.h"
#include "engine/arch/sinkhorn.h"

#define GROUPS "attention.output_group_count"
#define OUTPUT_RANK "attention.output_lora_rank"
#define POOLED_BASE "attention.compress_rope_freq_base"

enum { INDEXED_RATIO = 4 }; /* such blocks overlap, and an indexer picks among them */
enum { TYPE_I32 = 26 };

/* A tensor split cuts between the groups of heads that share an output matrix. */
static bool read_attention(const struct model *model, uint32_t layer, struct layer_spec *whole,
                           struct error *err) {
    struct attention_spec *spec = &whole->attention;
    struct latent_spec *latent = &spec->latent;
    if (!model_read_mixer(model, layer, whole, err))
        return false;
    spec->n_kv_heads = 0;
    if (!model_get_count(model, GROUPS, MAX_HEADS, &spec->n_kv_heads, err) ||
        !model_check_divides(model, GROUPS, spec->n_kv_heads, spec->n_heads, err) ||
        !model_get_count(model, OUTPUT_RANK, MAX_WIDTH / spec->n_kv_heads, &latent->output_rank,
                         err) ||
        !model_get_count(model, "attention.q_lora_rank", MAX_WIDTH, &latent->q_rank, err) ||
        !model_get_count(model, "rope.dimension_count", spec->head_size, &latent->rotary_size,
                         err) ||
        !model_get_count(model, "attention.sliding_window", INT32_MAX, &spec->window, err))
        return false;
    return layer >= model->info.n_layers ||
           (indexer_read_ratio(model, layer, &spec->pooled_ratio, err) &&
            (spec->pooled_ratio != INDEXED_RATIO ||
             indexer_read(model, layer, INDEXED_RATIO, true, spec, err)));
}

static bool add_table(struct model *model, uint32_t layer, struct error *err) {
    struct layer_spec *spec = &model->layers[layer];
    const uint32_t n_used = spec->ffn.routing.n_used;
    char name[64];
    snprintf(name, sizeof name, "blk.%u.ffn_gate_tid2eid.weight", layer);
    const struct gguf_tensor *table = spec->table = gguf_find_tensor(model->file, name);
    if (!table)
        return fail(err, "tensor %s is missing", name);
    if (format_id(table->format) != TYPE_I32 || table->dims[0] != n_used ||
        gguf_tensor_n_values(table) != (size_t)n_used * model->info.n_vocab)
        return fail(err, "tensor %s must have %u integers of 32 bits for each token", name, n_used);
    spec->input_lane = model_add_lane(model, (struct lane){.width = n_used, .last_layer = layer});
    return true;
}

/* A layer that pools turns everything by another base, with YaRN. The published models scale
 * their experts' weights differently, so a file must say by what. */
static bool adjust(struct model *model, struct error *err) {
    double base = 10000, pooled_base = 0;
    uint32_t n_tables = 0;
    if (!sinkhorn_read(model, err) ||
        !model_get_number(model, "expert_weights_scale", 0, 1e9, &(double){-1}, err) ||
        !model_get_number(model, "rope.freq_base", 1.001, 1e15, &base, err) ||
        !model_get_number(model, POOLED_BASE, 1.001, 1e15, &pooled_base, err) ||
        !model_remake_ropes(model, pooled_base, true, model->ropes, err) ||
        !model_get_size(model, "hash_layer_count", model->info.n_layers, &n_tables, err))
        return false;
    model_set_yarn_magnitude(model, 1);
    for (uint32_t i = 0; i < model->info.n_layers; i++) {
        struct attention_spec *spec = &model->layers[i].attention;
        spec->ropes = spec->pooled_ratio ? model->ropes : model->window_ropes;
        if (i < n_tables && !add_table(model, i, err))
            return false;
    }
    return model_remake_ropes(model, base, false, model->window_ropes, err);
}

static bool look_up(const struct model *model, const int32_t *text, size_t position, float *row,
                    struct error *err) {
    row += model->info.width;
    for (const struct layer_spec *spec = model->layers; spec < model->layers + model->n_lanes;
         spec++) {
        int32_t experts[MAX_USED_EXPERTS];
        const size_t n = spec->ffn.routing.n_used, bytes = n * sizeof *experts;
        if (!gguf_read_tensor(spec->table, (size_t)text[position] * bytes, bytes, experts, err))
            return false;
        for (size_t i = 0; i < n; i++) {
            if ((uint32_t)experts[i] >= spec->ffn.n_experts)
                return fail(err, "tensor %s names expert %d of %u", spec->table->name, experts[i],
                            spec->ffn.n_experts);
            *row++ = (float)experts[i];
        }
    }
    return true;
}

/* The last values of each head turn. */
static struct part_rope turning(const struct builder *b, uint32_t head_size) {
    return (struct part_rope){.head_size = head_size,
                              .first = head_size - b->spec.attention.latent.rotary_size};
}

/*  row = rope(PREFIX_norm(the sum over a block of softmax(PREFIX_gate x + PREFIX_ape) PREFIX_kv x))
 */
static uint32_t store_pooled(struct builder *b, uint32_t x, const char *prefix,
                             struct row_cache cache) {
    char names[4][32];
    for (size_t i = 0; i < 4; i++)
        snprintf(names[i], sizeof *names, "%s_%s", prefix,
                 (const char *[]){"kv", "gate", "ape", "norm"}[i]);
    cache.ratio = b->spec.attention.pooled_ratio;
    const struct pooling_spec pooling = {.size = cache.size,
                                         .ratio = cache.ratio,
                                         .overlaps = cache.ratio == INDEXED_RATIO,
                                         .biases = names[2]};
    const uint32_t n_rows = (1 + pooling.overlaps) * cache.size, width = b->model->info.width;
    const uint32_t values = build_matmul(b, x, matrix_of(names[0], n_rows, width));
    const uint32_t gates = build_matmul(b, x, matrix_of(names[1], n_rows, width));
    struct part_rope at_start = turning(b, cache.size);
    at_start.block = cache.ratio;
    x = build_norm(b, build_pool(b, values, gates, pooling), names[3], cache.size);
    return build_store(b, build_part_rope(b, x, at_start), cache);
}

/* Some converters give attn_output_a a dimension for its groups. */
static uint32_t project_out(struct builder *b, uint32_t heads) {
    const struct attention_spec *spec = &b->spec.attention;
    const struct range groups = b->parts[AXIS_KV_HEADS];
    const uint32_t n_groups = spec->n_kv_heads, rank = spec->latent.output_rank;
    struct matrix stack = matrix_of_units("attn_output_a", n_groups, groups, rank,
                                          spec->n_heads / n_groups * spec->head_size);
    const struct gguf_tensor *tensor = builder_find_tensor(b, stack.name);
    stack.n_stacked = tensor && tensor->dims[2] > 1 ? n_groups : 0;
    return build_matmul(b, build_grouped(b, heads, stack, groups.count),
                        matrix_by_columns(b, "attn_output_b", n_groups, groups, rank));
}

/*  q = rope(rms(attn_q_b norm(attn_q_a x))), head by head      row = rope(norm(attn_kv x))
 *  y = attn_output_b attn_output_a unrope(attention(q, the window's rows and the pooled ones))  */
static uint32_t attention(struct builder *b, uint32_t x) {
    const struct attention_spec *spec = &b->spec.attention;
    const uint32_t size = spec->head_size, index_size = spec->indexer.head_size;
    struct part_rope turn = turning(b, size);
    uint32_t inputs[MAX_OP_INPUTS] = {0};

    b->axis = AXIS_NONE;
    uint32_t row = build_matmul(b, x, matrix_of("attn_kv", size, b->model->info.width));
    const uint32_t latent = latent_of_queries(b, x);
    row = build_part_rope(b, build_norm(b, row, "attn_kv_a_norm", size), turn);
    inputs[ATTENTION_KEYS] = inputs[ATTENTION_VALUES] = build_store(
        b, row, (struct row_cache){.size = size, .is_coarse = true, .is_windowed = true});
    if (spec->pooled_ratio)
        inputs[ATTENTION_POOLED] = store_pooled(
            b, x, "attn_compressor", (struct row_cache){.size = size, .is_coarse = true});
    if (index_size) {
        const uint32_t keys =
            store_pooled(b, x, "indexer_compressor", (struct row_cache){.size = index_size});
        inputs[ATTENTION_SELECTION] = latent_select(b, x, latent, keys, turning(b, index_size));
    }

    b->axis = AXIS_KV_HEADS;
    const uint32_t q = build_matmul(
        b, latent,
        matrix_of_units("attn_q_b", spec->n_heads, builder_heads(b), size, spec->latent.q_rank));
    inputs[ATTENTION_QUERIES] = build_part_rope(b, build_group_norm(b, q, size, NULL, 0), turn);
    turn.is_inverse = true;
    return project_out(b, build_pick(b, build_part_rope(b, build_row_attention(b, inputs), turn)));
}

static uint32_t layer(struct builder *b, uint32_t streams) {
    return sinkhorn_layer(b, streams, AXIS_KV_HEADS, attention);
}

/* In a nextn head's own file, output_hc is the head's. */
static uint32_t finish(struct builder *b, uint32_t streams) {
    return block_final_norm(b, sinkhorn_collapse(b, streams, "/output_hc"));
}

const struct architecture deepseek4_architecture = {
    .name = "deepseek4",
    .pairing = ROPE_ADJACENT,
    .activation = ACTIVATION_SILU,
    .traits = HAS_EXPERTS | HAS_SHARED_EXPERT | HAS_BIASED_ROUTER | HAS_NAMED_EXPERTS | HAS_LIMITS |
              HAS_SINKS | HAS_NEXTN | HAS_STREAMED_NEXTN | HAS_FALSE_NEXTN,
    .keys = PATTERNS("attention.q_lora_rank", "attention.compress_ratios", GROUPS, OUTPUT_RANK,
                     POOLED_BASE, INDEXER_KEYS, SINKHORN_KEYS),
    .tables = PATTERNS("blk.*.ffn_gate_tid2eid.weight"),
    .routing = {.gating = GATING_ROOT_OF_SOFTPLUS, .normalises = true},
    .layer = layer,
    .finish = finish,
    .read_mixer = read_attention,
    .adjust = adjust,
    .look_up = look_up,
};
