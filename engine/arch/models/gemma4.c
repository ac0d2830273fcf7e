/* Gemma 4's text models. Windowed and full layers have heads of different sizes. The 26B has
 * experts beside each dense FFN. E2B and E4B look up a further input for each layer, and their last
 * layers read the caches of earlier ones. So do all layers of an assistant, which is their nextn
 * head. */
#include <math.h>

#include "engine/arch/blocks.h"
#include "engine/arch/lanes.h"
#include "engine/arch/tensors.h"

#define TABLE "per_layer_token_embd.weight"
#define PATTERN "attention.sliding_window_pattern"
#define SHARING_LAYERS "attention.shared_kv_layers"

enum { EMBEDDING_LANE = 1 };               /* where layers have inputs */
enum { KEYS, VALUES, CACHE, CACHE_LANES }; /* from a shared cache's first lane on */

static bool read_attention(const struct model *model, uint32_t layer, struct layer_spec *spec,
                           struct error *err) {
    struct attention_spec *attention = &spec->attention;
    const struct gguf_value *pattern = gguf_find_value(model->file, model_key(model, PATTERN).text);
    bool is_windowed = false;
    if (!pattern || !pattern->is_array)
        return fail(err, "%s must have a flag for each layer", model_key(model, PATTERN).text);
    if (!model_read_mixer(model, layer, spec, err) ||
        !model_get_layer_flag(model, PATTERN, layer, &is_windowed, err))
        return false;
    attention->score_scale = model_has_key(model, "attention.scale") ? attention->score_scale : 1;
    if (!is_windowed)
        return true;
    attention->head_size = 0;
    return model_get_count(model, "attention.sliding_window", INT32_MAX, &attention->window, err) &&
           model_get_count(model, "attention.key_length_swa", MAX_WIDTH, &attention->head_size,
                           err) &&
           model_check_head_size(attention->head_size, err);
}

static bool add_inputs(struct model *model, struct error *err) {
    const uint32_t n_layers = model->info.n_layers;
    uint32_t size = 0;
    if (!model_get_size(model, "embedding_length_per_layer_input", MAX_WIDTH / 2 / n_layers, &size,
                        err))
        return false;
    if (size == 0)
        return true;
    const struct gguf_tensor *table =
        model_tensor(model->file, TABLE, n_layers * size, model->info.n_vocab, 1, err);
    model_add_lane(model, (struct lane){.width = model->info.width, .last_layer = n_layers - 1});
    for (uint32_t i = 0; i < n_layers; i++) {
        model->layers[i].table = table;
        model->layers[i].input_lane =
            model_add_lane(model, (struct lane){.width = size, .last_layer = i});
    }
    return table;
}

/* A layer reads the cache of the last earlier layer of its kind that has one. A later stage keeps a
 * copy of that, so the keys and values have lanes. */
static bool share_cache(struct model *model, uint32_t n_owners, uint32_t layer, struct error *err) {
    struct attention_spec *spec = &model->layers[layer].attention;
    uint32_t source = n_owners;
    while (source > 0 && model->layers[source - 1].attention.window != spec->window)
        source--;
    if (source == 0 || model->layers[source - 1].attention.n_kv_heads != spec->n_kv_heads)
        return fail(err, "layer %u has no earlier layer like it, whose cache it could read", layer);
    struct attention_spec *owner = &model->layers[source - 1].attention;
    const bool is_first = !owner->lane;
    for (uint32_t i = 0; is_first && i < CACHE_LANES; i++) {
        const uint32_t width = i == CACHE ? 0 : spec->n_kv_heads * spec->head_size;
        owner->lane =
            model_add_lane(model, (struct lane){.width = width, .first_layer = source}) - i;
    }
    for (uint32_t i = 0; i < CACHE_LANES; i++)
        model->lanes[owner->lane + i].last_layer = layer;
    spec->lane = owner->lane;
    spec->is_borrowed = true;
    return true;
}

/* Only this tensor says that most of a full layer's pairs do not turn. */
static bool check_frequencies(const struct model *model, struct error *err) {
    return model_tensor(model->file, "rope_freqs.weight", model->ropes->n_pairs, 1, 1, err);
}

static bool adjust(struct model *model, struct error *err) {
    const uint32_t n_layers = model->info.n_layers;
    uint32_t n_sharing = 0;
    model->embedding_scale = sqrtf((float)model->info.width);
    if (!check_frequencies(model, err) || !add_inputs(model, err) ||
        !model_get_size(model, SHARING_LAYERS, n_layers, &n_sharing, err))
        return false;
    for (uint32_t layer = n_layers - n_sharing; layer < n_layers; layer++)
        if (!share_cache(model, n_layers - n_sharing, layer, err))
            return false;
    return true;
}

static bool adjust_assistant(struct model *model, struct error *err) {
    model->logit_cap = 0;
    for (uint32_t i = 0; i < model->info.n_layers; i++)
        model->layers[i].attention.is_borrowed = true;
    return check_frequencies(model, err);
}

static bool look_up(const struct model *model, const int32_t *text, size_t position, float *row,
                    struct error *err) {
    const struct gguf_tensor *table = model->layers->table;
    const size_t width = model->info.width;
    if (!table)
        return true;
    float *inputs = row + 2 * width;
    for (size_t i = 0; i < width; i++)
        row[width + i] = row[i];
    if (!model_read_row(table, (size_t)text[position], inputs, err))
        return false;
    const float scale = sqrtf((float)model->lanes[model->layers->input_lane].width);
    for (size_t i = 0; i < table->dims[0]; i++)
        inputs[i] *= scale;
    return true;
}

static uint32_t project_heads(struct builder *b, uint32_t x, const char *name, struct range heads) {
    const struct attention_spec *spec = &b->spec.attention;
    return build_matmul(b, x, matrix_by_rows(b, name, spec->n_kv_heads, heads, spec->head_size));
}

/* The keys or the values that an earlier stage made, of this share's heads. */
static uint32_t borrow(struct builder *b, uint32_t side) {
    const struct attention_spec *spec = &b->spec.attention;
    return build_slice(b, lanes_read(b, spec->lane + side), spec->n_kv_heads * spec->head_size,
                       range_times(b->parts[AXIS_KV_HEADS], spec->head_size));
}

static uint32_t attend_borrowed(struct builder *b, uint32_t q) {
    if (b->lender)
        return build_lent_attention(b, q);
    uint32_t *cache = &b->lanes[b->spec.attention.lane + CACHE];
    if (*cache)
        return build_op(b, (struct op){.kind = OP_SHARED_ATTENTION, .inputs = {q, *cache}});
    const uint32_t k = borrow(b, KEYS);
    return *cache = build_attention(b, q, k, borrow(b, VALUES));
}

/*  k = rope(norm(attn_k x))      v = rms(attn_v x)
 * Without attn_v, the values come from attn_k too. */
static void make_keys_and_values(struct builder *b, uint32_t x, struct range heads,
                                 uint32_t *sides) {
    const uint32_t size = b->spec.attention.head_size;
    const uint32_t k = project_heads(b, x, "attn_k", heads);
    const uint32_t v = builder_find_tensor(b, "attn_v") ? project_heads(b, x, "attn_v", heads) : k;
    sides[KEYS] = build_rope(b, build_norm(b, k, "attn_k_norm", size));
    sides[VALUES] = build_group_norm(b, v, size, NULL, 0);
}

static uint32_t attend(struct builder *b, uint32_t x, uint32_t q) {
    uint32_t own[CACHE + 1];
    uint32_t *sides = b->spec.attention.lane ? &b->lanes[b->spec.attention.lane] : own;
    make_keys_and_values(b, x, b->parts[AXIS_KV_HEADS], sides);
    return sides[CACHE] = build_attention(b, q, sides[KEYS], sides[VALUES]);
}

/*  y = attn_output attention(rope(norm(attn_q x)), k, v)  */
static uint32_t attention(struct builder *b, uint32_t x) {
    const struct attention_spec *spec = &b->spec.attention;
    const uint32_t size = spec->head_size, n_own = b->parts[AXIS_KV_HEADS].count;
    uint32_t y = NO_PART;
    if (n_own > 0) {
        uint32_t q =
            build_matmul(b, x, matrix_by_rows(b, "attn_q", spec->n_heads, builder_heads(b), size));
        q = build_rope(b, build_norm(b, q, "attn_q_norm", size));
        y = spec->is_borrowed ? attend_borrowed(b, q) : attend(b, x, q);
        y = block_heads_out(b, build_pick(b, y), size);
    }
    if (n_own < spec->n_kv_heads && lanes_must_make_whole(b))
        make_keys_and_values(b, x, (struct range){0, spec->n_kv_heads}, &b->lanes[spec->lane]);
    return y;
}

static uint32_t dense(struct builder *b, uint32_t x) {
    return block_dense(b, x, "");
}

/*  y = post_ffw_norm_1(dense(ffn_norm(x))) + post_ffw_norm_2(experts(pre_ffw_norm_2(x)))
 * The router reads rms(x) ffn_gate_inp.scale / sqrt(width). */
static uint32_t mixture(struct builder *b, uint32_t x) {
    const uint32_t width = b->model->info.width;
    const uint32_t of_dense = block_run(b, x, "ffn_norm", AXIS_FFN, dense);
    uint32_t of_experts = NO_PART;
    if (b->parts[AXIS_FFN].count) {
        const struct vector scale = {.name = "ffn_gate_inp", .suffix = ".scale", .length = width};
        const uint32_t routed = build_scale(b, build_group_norm(b, x, width, NULL, 0),
                                            1 / sqrtf((float)width), tensors_add_vector(b, scale));
        of_experts = block_routed_experts(b, build_norm(b, x, "pre_ffw_norm_2", width), routed);
    }
    const uint32_t first = build_norm(b, build_reduce(b, of_dense, x), "post_ffw_norm_1", width);
    return block_add_normalised(b, first, of_experts, "post_ffw_norm_2");
}

/*  p = (per_layer_proj_norm(per_layer_model_proj e / sqrt(width)) + the table's row) / sqrt(2)
 *  x += post_norm(proj (gelu(inp_gate x) p))  */
static uint32_t add_input(struct builder *b, uint32_t x) {
    const uint32_t width = b->model->info.width, size = b->model->lanes[b->spec.input_lane].width;
    const struct activating gelu = {
        .function = FUNCTION_TANH_GELU, .scale = 1, .gain = sqrtf(0.5F)};
    b->axis = AXIS_NONE;
    uint32_t p = build_matmul(b, build_pick(b, lanes_read(b, EMBEDDING_LANE)),
                              matrix_by_rows(b, "/per_layer_model_proj", b->model->info.n_layers,
                                             (struct range){b->layer, 1}, size));
    p = build_norm(b, build_scale(b, p, 1 / sqrtf((float)width), HANDLE_NONE),
                   "/per_layer_proj_norm", size);
    const uint32_t looked_up = build_pick(b, lanes_read(b, b->spec.input_lane));
    const uint32_t gate = build_matmul(b, x, matrix_of("inp_gate", size, width));
    /* Gated first, since the trace of a NaN expects every sum to follow from the stream. */
    p = build_activate(b, gate, gelu, p);
    p = build_add(b, p, build_activate(b, gate, gelu, looked_up));
    return build_add(
        b, x,
        build_norm(b, build_matmul(b, p, matrix_of("proj", width, size)), "post_norm", width));
}

static uint32_t layer(struct builder *b, uint32_t x) {
    const uint32_t attended = block_run(b, x, "attn_norm", AXIS_KV_HEADS, attention);
    x = block_add_normalised(b, build_pick(b, x), attended, "post_attention_norm");
    x = b->spec.ffn.n_experts
            ? build_add(b, x, build_norm(b, mixture(b, x), "post_ffw_norm", b->model->info.width))
            : block_add_normalised(b, x, block_run(b, x, "ffn_norm", AXIS_FFN, dense),
                                   "post_ffw_norm");
    x = b->spec.input_lane ? add_input(b, x) : x;
    const uint32_t scale = tensors_add_vector(
        b, (struct vector){.name = "layer_output_scale", .length = 1, .is_optional = true});
    return scale ? build_scale(b, x, 1, scale) : x;
}

#define KEYS_OBEYED PATTERNS("attention.*_length_swa", "rope.dimension_count_swa", SHARING_LAYERS)

static const struct architecture assistant_architecture = {
    .name = "gemma4-assistant",
    .pairing = ROPE_HALVES,
    .activation = ACTIVATION_GELU,
    .traits = HAS_DENSE_FFN | HAS_ROPE_FACTORS | HAS_STRETCHED_CONTEXT | IS_ASSISTANT,
    .keys = KEYS_OBEYED,
    /* The first only narrow down the tokens to score. The second serves only as the output. */
    .unused_tensors = PATTERNS("masked_embd_*", "token_embd.weight"),
    .window_rope_base = 10000,
    .layer = layer,
    .read_mixer = read_attention,
    .adjust = adjust_assistant,
};

const struct architecture gemma4_architecture = {
    .name = "gemma4",
    .pairing = ROPE_HALVES,
    .activation = ACTIVATION_GELU,
    .traits = HAS_DENSE_FFN | HAS_EXPERTS | HAS_SHARED_EXPERT | HAS_ROPE_FACTORS |
              HAS_STRETCHED_CONTEXT | HAS_VISION_TENSORS,
    .keys = KEYS_OBEYED,
    /* Those of the layers that read another's cache. */
    .unused_tensors =
        PATTERNS("blk.*.attn_[kv].weight", "blk.*.attn_[kv].scale", "blk.*.attn_k_norm.weight"),
    .tables = PATTERNS(TABLE),
    .assistant = &assistant_architecture,
    .window_rope_base = 10000,
    .layer = layer,
    .read_mixer = read_attention,
    .adjust = adjust,
    .look_up = look_up,
};
