#include "engine/arch/builder.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "engine/graph/shapes.h"
#include "kernels/numbers.h"

enum { HANDLES_PER_LAYER = 32 };
static_assert((MAX_LAYERS + 1) * HANDLES_PER_LAYER < HANDLE_LIMIT, "every layer has its handles");

static uint32_t scale_cut(uint32_t cut, uint32_t from, uint32_t to, uint32_t multiple) {
    return cut == from ? to : (uint32_t)((uint64_t)cut * to / from) / multiple * multiple;
}

static struct range scale_range(struct range range, uint32_t from, uint32_t to, uint32_t multiple) {
    const uint32_t first = scale_cut(range.first, from, to, multiple);
    return (struct range){first, scale_cut(range.first + range.count, from, to, multiple) - first};
}

void builder_start_layer(struct builder *b, uint32_t layer) {
    const struct model_info *info = &b->model->info;
    b->layer = layer;
    b->next_handle = 1 + layer * HANDLES_PER_LAYER;
    if (layer < info->n_layers)
        b->sizes = b->model->layers[layer];
    b->share = *b->given;
    if (b->share.is_partial) {
        b->share.kv_heads =
            scale_range(b->share.kv_heads, info->n_kv_heads, b->sizes.n_kv_heads, 1);
        b->share.ffn = scale_range(b->share.ffn, info->ffn_width, b->sizes.ffn_width,
                                   info->n_experts ? b->sizes.ffn_width / info->n_experts
                                                   : WEIGHT_ROW_ALIGNMENT);
    } else {
        b->share.kv_heads = (struct range){0, b->sizes.n_kv_heads};
        b->share.ffn = (struct range){0, b->sizes.ffn_width};
        b->share.vocabulary = (struct range){0, info->n_vocab};
    }
}

struct tensor_name {
    char text[80];
};

static struct tensor_name full_name(const struct builder *b, const char *name, const char *suffix) {
    struct tensor_name full;
    if (b->layer < b->model->info.n_layers)
        snprintf(full.text, sizeof full.text, "blk.%u.%s.%s", b->layer, name, suffix);
    else
        snprintf(full.text, sizeof full.text, "%s.%s", name, suffix);
    return full;
}

bool builder_has_trait(const struct builder *b, enum trait trait) {
    return b->model->architecture->traits & trait;
}

bool builder_has_tensor(const struct builder *b, const char *name) {
    return gguf_find_tensor(b->model->file, full_name(b, name, "weight").text);
}

static bool is_within(struct range range, uint32_t size) {
    return range.first <= size && range.count <= size - range.first;
}

static bool describe_weight(const struct builder *b, enum weight_kind kind,
                            const struct matrix *part, struct weight_source *source) {
    const uint32_t n = part->n_stacked ? part->n_stacked : 1;
    source->tensor =
        kind == WEIGHT_VECTOR
            ? model_tensor(b->model, part->name, part->n_cols / n, n, 1, b->err)
            : model_tensor(b->model, part->name, part->n_cols, part->n_rows / n, n, b->err);
    if (!source->tensor)
        return false;
    const struct format *format = source->tensor->format;
    /* Where a cut falls inside a block of a matrix, both sides keep the block. */
    const uint32_t first_col = part->cols.first / format->block_size * format->block_size;
    const uint32_t n_cols =
        (uint32_t)round_up(part->cols.first + part->cols.count, format->block_size) - first_col;
    source->shape = (struct weight_shape){
        kind, kind == WEIGHT_VECTOR ? FORMAT_F32 : format_id(format), part->rows.count, n_cols};
    source->first_row = part->rows.first;
    source->first_col = first_col;
    if (!is_within(part->rows, part->n_rows) || !is_within(part->cols, part->n_cols) ||
        (kind == WEIGHT_VECTOR && n_cols != part->cols.count))
        return fail(b->err, "tensor %s cannot be cut where this share asks", part->name);
    return weight_shape_check(&source->shape, b->err) ||
           fail_within(b->err, "tensor %s", part->name);
}

/* Here `part.name` is the tensor's full name. */
static struct weight_source add_weight(struct builder *b, enum weight_kind kind,
                                       struct matrix part) {
    struct weight_source source = {.handle = b->next_handle++};
    b->failed = b->failed || !describe_weight(b, kind, &part, &source);
    if (b->failed)
        return (struct weight_source){.handle = HANDLE_NONE};
    buffer_append(&b->blueprint->weights, &source, sizeof source);
    b->blueprint->weight_bytes += weight_shape_bytes(&source.shape);
    if (kind == WEIGHT_MATRIX)
        b->blueprint->n_multiplies += (uint64_t)source.shape.n_rows * source.shape.n_cols;
    return source;
}

static uint32_t add_vector(struct builder *b, const char *name, uint32_t length, struct range part,
                           uint32_t n_stacked) {
    const struct matrix vector = {name, 1, length, {0, 1}, part, NULL, n_stacked};
    return add_weight(b, WEIGHT_VECTOR, vector).handle;
}

/* Of the shares that cut a matrix by columns, only the first adds its bias. */
static struct weight_source add_projection(struct builder *b, struct matrix matrix,
                                           uint32_t handles[2]) {
    const struct tensor_name weight = full_name(b, matrix.name, "weight");
    matrix.name = weight.text;
    const struct weight_source source = add_weight(b, WEIGHT_MATRIX, matrix);
    handles[0] = source.handle;
    if (!matrix.bias_name || matrix.cols.first != 0)
        return source;
    const struct tensor_name bias = full_name(b, matrix.bias_name, "bias");
    if (gguf_find_tensor(b->model->file, bias.text))
        handles[1] = add_vector(b, bias.text, matrix.n_rows, matrix.rows, matrix.n_stacked);
    return source;
}

static uint32_t add_op(struct builder *b, struct op op) {
    buffer_append(&b->ops, &op, sizeof op);
    return (uint32_t)BUFFER_COUNT(&b->ops, struct op);
}

uint32_t build_norm(struct builder *b, uint32_t x, const char *name, uint32_t length) {
    const uint32_t weight =
        add_vector(b, full_name(b, name, "weight").text, length, (struct range){0, length}, 0);
    return add_op(b, (struct op){OP_NORM, {x}, {weight}, .scalar = b->model->norm_epsilon});
}

uint32_t build_matmul(struct builder *b, uint32_t x, struct matrix matrix) {
    struct op op = {.kind = OP_MATMUL, .inputs = {x}};
    const struct weight_source source = add_projection(b, matrix, op.weights);
    if (source.shape.n_cols != matrix.cols.count)
        op.inputs[0] = add_op(
            b, (struct op){
                   OP_PAD, {x}, {source.handle}, .resource = matrix.cols.first - source.first_col});
    return add_op(b, op);
}

uint32_t build_gate(struct builder *b, uint32_t x, struct matrix gate, struct matrix up) {
    struct op op = {.kind = OP_GATE, .inputs = {x}, .variant = b->model->architecture->activation};
    add_projection(b, gate, op.weights);
    add_projection(b, up, op.weights + 2);
    return add_op(b, op);
}

uint32_t build_experts(struct builder *b, uint32_t x, struct matrix router,
                       const struct matrix stacks[3]) {
    struct op route = {OP_MATMUL, {x}, .variant = MATMUL_EXACT};
    add_projection(b, router, route.weights);
    struct op op = {OP_EXPERTS,
                    {x, add_op(b, route)},
                    .resource = stacks[0].rows.first / stacks[2].n_cols,
                    .variant = b->model->architecture->activation,
                    .count = b->model->info.n_used_experts};
    for (size_t i = 0; i < 3; i++)
        add_projection(b, stacks[i], op.weights + 2 * i);
    return add_op(b, op);
}

/* Of those that one model has. */
static bool are_same_ropes(const struct rope *a, const struct rope *b, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (a[i].magnitude != b[i].magnitude ||
            memcmp(a[i].frequencies, b[i].frequencies, a->n_pairs * sizeof *a->frequencies) != 0)
            return false;
    return true;
}

uint32_t build_rope(struct builder *b, uint32_t x) {
    const struct rope *ropes = b->sizes.is_windowed ? b->model->window_ropes : b->model->ropes;
    const uint32_t count = b->model->info.longest_short_sequence < UINT32_MAX ? 2 : 1;
    struct segment *segment = &b->blueprint->segment;
    uint32_t index = 0;
    while (index < segment->n_ropes && !are_same_ropes(&segment->ropes[index], ropes, count))
        index += count;
    assert(index + count <= MAX_ROPES);
    memcpy(&segment->ropes[index], ropes, count * sizeof *ropes);
    segment->n_ropes += index == segment->n_ropes ? count : 0;
    return add_op(
        b,
        (struct op){OP_ROPE, {x}, .resource = index, .variant = count == 2 ? ROPE_BY_LENGTH : 0});
}

static uint32_t add_cache(struct builder *b, uint32_t n_pages) {
    const struct cache_source cache = {
        1 + b->layer,
        {b->cache_format, b->share.kv_heads.count, b->model->info.head_size, n_pages}};
    b->failed = b->failed || !cache_shape_check(&cache.shape, b->err);
    if (!b->failed) {
        buffer_append(&b->blueprint->caches, &cache, sizeof cache);
        b->blueprint->cache_bytes += cache_shape_bytes(&cache.shape);
    }
    return cache.handle;
}

uint32_t build_attention(struct builder *b, uint32_t queries, uint32_t keys, uint32_t values) {
    const struct segment_limits *limits = &b->blueprint->segment.limits;
    struct op op = {OP_ATTENTION, {queries, keys, values}, .scalar = b->model->score_scale};
    op.count = model_is_windowed(b->model, b->layer) ? b->model->info.window : 0;
    op.variant = op.count && limits->n_ring_pages ? ATTENTION_RING : 0;
    op.resource =
        add_cache(b, op.variant ? limits->n_sequences * limits->n_ring_pages : limits->n_pages);
    if (builder_has_trait(b, HAS_SINKS))
        op.weights[0] =
            add_vector(b, full_name(b, "attn_sinks", "weight").text, b->sizes.n_heads,
                       range_times(b->share.kv_heads, b->sizes.n_heads / b->sizes.n_kv_heads), 0);
    return add_op(b, op);
}

uint32_t build_cap(struct builder *b, uint32_t x, float cap) {
    return add_op(b, (struct op){OP_CAP, {x}, .scalar = cap});
}

uint32_t build_add(struct builder *b, uint32_t x, uint32_t y) {
    return add_op(b, (struct op){.kind = OP_ADD, .inputs = {x, y}});
}

uint32_t build_reduce(struct builder *b, uint32_t part, uint32_t like) {
    const uint32_t flags = model_has_narrow_sums(&b->model->info) ? REDUCE_NARROW : 0;
    if (part == NO_PART)
        return add_op(b, (struct op){OP_REDUCE, {like}, .resource = flags | REDUCE_SILENT});
    return b->share.is_partial ? add_op(b, (struct op){OP_REDUCE, {part}, .resource = flags})
                               : part;
}

uint32_t build_pick(struct builder *b, uint32_t x) {
    const bool is_last = b->layer + 1 == b->model->info.n_layers;
    return is_last ? add_op(b, (struct op){.kind = OP_PICK, .inputs = {x}}) : x;
}
