#include "engine/arch/builder.h"

#include <assert.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "engine/graph/shapes.h"
#include "kernels/numbers.h"

enum { HANDLES_PER_LAYER = 120 };
static_assert((MAX_LAYERS + 2) * HANDLES_PER_LAYER < HANDLE_LIMIT, "every layer has its handles");

static uint32_t scale_cut(uint32_t cut, uint32_t from, uint32_t to, uint32_t multiple) {
    return from == 0     ? 0
           : cut == from ? to
                         : (uint32_t)((uint64_t)cut * to / from) / multiple * multiple;
}

static struct range scale_range(struct range range, uint32_t from, uint32_t to, uint32_t multiple) {
    const uint32_t first = scale_cut(range.first, from, to, multiple);
    return (struct range){first, scale_cut(range.first + range.count, from, to, multiple) - first};
}

static bool is_in_nextn(const struct builder *b) {
    return b->layer > b->model->info.n_layers;
}

/* Its number in the file, where a nextn head follows the last layer. */
static uint32_t block_of(const struct builder *b) {
    return b->layer - is_in_nextn(b);
}

static const struct gguf *file_of(const struct builder *b) {
    return is_in_nextn(b) ? b->model->nextn_file : b->model->file;
}

void builder_start_layer(struct builder *b, uint32_t layer) {
    const struct model_info *info = &b->model->info;
    b->layer = layer;
    b->next_weight = b->next_state = 1 + layer * HANDLES_PER_LAYER;
    b->axis = AXIS_VOCABULARY;
    b->parts[AXIS_VOCABULARY] = share_part(b->share, info, AXIS_VOCABULARY);
    if (layer == info->n_layers)
        return;
    b->spec = b->model->layers[block_of(b)];
    const struct ffn_spec *ffn = &b->spec.ffn;
    const uint32_t ffn_multiple = ffn->n_experts ? ffn->expert_width : WEIGHT_ROW_ALIGNMENT;
    for (size_t axis = 0; axis < AXIS_VOCABULARY; axis++)
        b->parts[axis] =
            scale_range(share_part(b->share, info, axis), info->axis_sizes[axis],
                        layer_axis_size(&b->spec, axis), axis == AXIS_FFN ? ffn_multiple : 1);
    b->dense_rows = scale_range(b->parts[AXIS_FFN], layer_axis_size(&b->spec, AXIS_FFN), ffn->width,
                                WEIGHT_ROW_ALIGNMENT);
}

void builder_start_nextn(struct builder *b) {
    builder_start_layer(b, b->model->info.n_layers + 1);
}

struct matrix matrix_by_rows(const struct builder *b, const char *name, uint32_t n_units,
                             struct range own, uint32_t size) {
    const uint32_t width = b->model->info.width;
    return (struct matrix){.name = name,
                           .n_rows = n_units * size,
                           .n_cols = width,
                           .rows = range_times(own, size),
                           .cols = {0, width}};
}

struct matrix matrix_by_columns(const struct builder *b, const char *name, uint32_t n_units,
                                struct range own, uint32_t size) {
    const uint32_t width = b->model->info.width;
    return (struct matrix){.name = name,
                           .n_rows = width,
                           .n_cols = n_units * size,
                           .rows = {0, width},
                           .cols = range_times(own, size)};
}

struct tensor_name {
    char text[80];
};

static struct tensor_name full_name(const struct builder *b, const char *name, const char *suffix) {
    struct tensor_name full;
    if (b->layer != b->model->info.n_layers)
        snprintf(full.text, sizeof full.text, "blk.%u.%s%s", block_of(b), name, suffix);
    else
        snprintf(full.text, sizeof full.text, "%s%s", name, suffix);
    return full;
}

bool builder_has_trait(const struct builder *b, enum trait trait) {
    return b->model->architecture->traits & trait;
}

bool builder_has_tensor(const struct builder *b, const char *name) {
    return gguf_find_tensor(file_of(b), full_name(b, name, ".weight").text);
}

static bool is_within(struct range range, uint32_t size) {
    return range.first <= size && range.count <= size - range.first;
}

static bool describe_weight(const struct builder *b, enum weight_kind kind,
                            const struct matrix *part, struct weight_source *source) {
    const uint32_t n = part->n_stacked ? part->n_stacked : 1;
    source->tensor =
        kind == WEIGHT_VECTOR
            ? model_tensor(file_of(b), part->name, part->n_cols / n, n, 1, b->err)
            : model_tensor(file_of(b), part->name, part->n_cols, part->n_rows / n, n, b->err);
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

static uint32_t take_handle(struct builder *b, uint32_t *next) {
    b->failed = b->failed || !(*next <= (b->layer + 1) * HANDLES_PER_LAYER ||
                               fail(b->err, "a share of layer %u has over %d weights", b->layer,
                                    HANDLES_PER_LAYER));
    return (*next)++;
}

/* Here `part.name` is the tensor's full name. */
static struct weight_source add_weight(struct builder *b, enum weight_kind kind, struct matrix part,
                                       uint32_t n_interleaved) {
    struct weight_source source = {.handle = take_handle(b, &b->next_weight),
                                   .n_interleaved = n_interleaved};
    b->failed = b->failed || !describe_weight(b, kind, &part, &source);
    if (b->failed)
        return (struct weight_source){.handle = HANDLE_NONE};
    buffer_append(&b->subgraph->weights, &source, sizeof source);
    b->subgraph->weight_bytes += weight_shape_bytes(&source.shape);
    return source;
}

static struct matrix vector_of(const char *name, uint32_t length, struct range part,
                               uint32_t n_stacked) {
    return (struct matrix){.name = name,
                           .n_rows = 1,
                           .n_cols = length,
                           .rows = {0, 1},
                           .cols = part,
                           .n_stacked = n_stacked};
}

static uint32_t add_vector(struct builder *b, const char *name, uint32_t length, struct range part,
                           uint32_t n_stacked) {
    return add_weight(b, WEIGHT_VECTOR, vector_of(name, length, part, n_stacked), 0).handle;
}

/* Of the shares that cut a matrix by columns, only the first adds its bias. */
static struct weight_source add_projection(struct builder *b, struct matrix matrix,
                                           uint32_t handles[2]) {
    const struct tensor_name weight = full_name(b, matrix.name, ".weight");
    matrix.name = weight.text;
    const struct weight_source source = add_weight(b, WEIGHT_MATRIX, matrix, 0);
    handles[0] = source.handle;
    if (!matrix.bias_name || matrix.cols.first != 0)
        return source;
    const struct tensor_name bias = full_name(b, matrix.bias_name, ".bias");
    if (gguf_find_tensor(file_of(b), bias.text))
        handles[1] = add_vector(b, bias.text, matrix.n_rows, matrix.rows, matrix.n_stacked);
    return source;
}

/* The same, and the scale that files in NVFP4 keep beside a matrix. An embedding's is left unread,
 * and so refuses the file, since looking up a token would not apply it. */
static struct weight_source add_scaled(struct builder *b, struct matrix matrix, struct op *op,
                                       size_t place) {
    const struct weight_source source = add_projection(b, matrix, op->weights + place);
    const struct tensor_name scale = full_name(b, matrix.name, ".scale");
    if (!gguf_find_tensor(file_of(b), scale.text) || source.tensor == b->model->embedding)
        return source;
    const struct range held = matrix.n_stacked
                                  ? scale_range(matrix.rows, matrix.n_rows, matrix.n_stacked, 1)
                                  : (struct range){0, 1};
    op->weights[SCALE_OF(place)] =
        add_vector(b, scale.text, matrix.n_stacked ? matrix.n_stacked : 1, held, 0);
    return source;
}

bool builder_ignores_tensor(const char *name) {
    return fnmatch("*.input_scale", name, 0) == 0;
}

static uint32_t add_op(struct builder *b, struct op op) {
    buffer_append(&b->ops, &op, sizeof op);
    buffer_append(&b->axes, &b->axis, sizeof b->axis);
    return (uint32_t)BUFFER_COUNT(&b->ops, struct op);
}

uint32_t build_norm(struct builder *b, uint32_t x, const char *name, uint32_t length) {
    const uint32_t weight =
        add_vector(b, full_name(b, name, ".weight").text, length, (struct range){0, length}, 0);
    return add_op(b, (struct op){OP_NORM, {x}, {weight}, .norm.epsilon = b->model->norm_epsilon});
}

uint32_t build_matmul(struct builder *b, uint32_t x, struct matrix matrix) {
    struct op op = {.kind = OP_MATMUL, .inputs = {x}};
    const struct weight_source source = add_scaled(b, matrix, &op, 0);
    if (source.shape.n_cols != matrix.cols.count)
        op.inputs[0] = add_op(b, (struct op){OP_PAD,
                                             {x},
                                             {source.handle},
                                             .pad.n_before = matrix.cols.first - source.first_col});
    return add_op(b, op);
}

uint32_t build_gate(struct builder *b, uint32_t x, struct matrix gate, struct matrix up) {
    struct op op = {
        .kind = OP_GATE, .inputs = {x}, .gate.activation = b->model->architecture->activation};
    add_scaled(b, gate, &op, GATE_MATRIX);
    add_scaled(b, up, &op, UP_MATRIX);
    return add_op(b, op);
}

uint32_t build_route(struct builder *b, uint32_t x, struct matrix router) {
    struct op scores = {.kind = OP_MATMUL, .inputs = {x}, .matmul.is_exact = true};
    add_projection(b, router, scores.weights);
    return add_op(
        b, (struct op){OP_ROUTE, {add_op(b, scores)}, .route.n_used = b->spec.ffn.n_used_experts});
}

uint32_t build_experts(struct builder *b, uint32_t x, uint32_t routes,
                       const struct matrix stacks[3]) {
    struct op op = {.kind = OP_EXPERTS,
                    .inputs = {[EXPERTS_X] = x, [EXPERTS_ROUTES] = routes},
                    .experts = {.activation = b->model->architecture->activation,
                                .first = b->parts[AXIS_FFN].first / b->spec.ffn.expert_width,
                                .is_fused = !stacks[1].name}};
    for (size_t i = 0; i < 3; i++)
        if (stacks[i].name)
            add_scaled(b, stacks[i], &op, 2 * i);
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
    const struct rope *ropes = b->spec.attention.ropes;
    const uint32_t count = b->model->info.longest_short_sequence < UINT32_MAX ? 2 : 1;
    struct segment *segment = &b->subgraph->segment;
    uint32_t index = 0;
    while (index < segment->n_ropes && !are_same_ropes(&segment->ropes[index], ropes, count))
        index += count;
    assert(index + count <= MAX_ROPES);
    memcpy(&segment->ropes[index], ropes, count * sizeof *ropes);
    segment->n_ropes += index == segment->n_ropes ? count : 0;
    return add_op(
        b, (struct op){OP_ROPE, {x}, .rope = {.index = index, .follows_length = count == 2}});
}

static uint32_t add_state(struct builder *b, struct state_shape shape) {
    shape.n_blocks = limits_blocks(&b->subgraph->segment.limits, shape.kind);
    const struct state_source state = {.handle = take_handle(b, &b->next_state), .shape = shape};
    b->failed = b->failed || !state_shape_check(&shape, b->err);
    if (!b->failed) {
        buffer_append(&b->subgraph->states, &state, sizeof state);
        b->subgraph->state_bytes += state_shape_bytes(&shape);
    }
    return state.handle;
}

uint32_t build_attention(struct builder *b, uint32_t queries, uint32_t keys, uint32_t values) {
    const struct attention_spec *spec = &b->spec.attention;
    const struct range kv_heads = b->parts[AXIS_KV_HEADS];
    const bool has_rings = spec->window && b->subgraph->segment.limits.n_ring_pages;
    struct op op = {.kind = OP_ATTENTION,
                    .inputs = {queries, keys, values},
                    .attention = {.scale = spec->score_scale, .window = spec->window}};
    op.state = add_state(b, (struct state_shape){.kind = has_rings ? STATE_RING : STATE_PAGED,
                                                 .formats = b->cache,
                                                 .n_heads = kv_heads.count,
                                                 .key_size = spec->head_size,
                                                 .value_size = spec->head_size});
    if (builder_has_trait(b, HAS_SINKS))
        op.weights[0] = add_vector(b, full_name(b, "attn_sinks", ".weight").text, spec->n_heads,
                                   range_times(kv_heads, spec->n_heads / spec->n_kv_heads), 0);
    return add_op(b, op);
}

static uint32_t add_slots(struct builder *b, uint32_t n_heads, uint32_t key_size,
                          uint32_t value_size) {
    return add_state(b, (struct state_shape){.kind = STATE_RECURRENT,
                                             .formats = {FORMAT_F32, FORMAT_F32},
                                             .n_heads = n_heads,
                                             .key_size = key_size,
                                             .value_size = value_size});
}

/* The file has each channel's taps together. */
uint32_t build_convolve(struct builder *b, uint32_t x, const char *name, struct channels channels) {
    const uint32_t n_taps = b->spec.delta.n_taps;
    const struct tensor_name tensor = full_name(b, name, ".weight");
    const struct matrix factors = vector_of(tensor.text, channels.total * n_taps,
                                            range_times(channels.own, n_taps), channels.total);
    struct op op = {.kind = OP_CONVOLVE, .inputs = {x}};
    op.weights[0] = add_weight(b, WEIGHT_VECTOR, factors, n_taps).handle;
    op.state = add_slots(b, 1, n_taps - 1, channels.own.count);
    return add_op(b, op);
}

uint32_t build_delta_net(struct builder *b, const uint32_t inputs[5], struct range heads,
                         bool is_tiled) {
    const struct delta_spec *spec = &b->spec.delta;
    struct op op = {.kind = OP_DELTA_NET, .delta_net.is_tiled = is_tiled};
    memcpy(op.inputs, inputs, 5 * sizeof *inputs);
    op.weights[DELTA_RATES] =
        add_vector(b, full_name(b, "ssm_a", "").text, spec->n_value_heads, heads, 0);
    op.weights[DELTA_BIASES] =
        add_vector(b, full_name(b, "ssm_dt", ".bias").text, spec->n_value_heads, heads, 0);
    op.state = add_slots(b, heads.count, spec->key_size, spec->value_size);
    return add_op(b, op);
}

uint32_t build_slice(struct builder *b, uint32_t x, uint32_t period, struct range columns) {
    return add_op(
        b,
        (struct op){OP_SLICE,
                    {x},
                    .slice = {.period = period, .first = columns.first, .count = columns.count}});
}

uint32_t build_modulate(struct builder *b, uint32_t x, enum modulation function, uint32_t gate) {
    return add_op(b, (struct op){OP_MODULATE,
                                 {[MODULATE_X] = x, [MODULATE_GATE] = gate},
                                 .modulate.function = function});
}

uint32_t build_cap(struct builder *b, uint32_t x, float cap) {
    return add_op(b, (struct op){OP_CAP, {x}, .cap.limit = cap});
}

uint32_t build_add(struct builder *b, uint32_t x, uint32_t y) {
    return x == NO_PART ? y : add_op(b, (struct op){.kind = OP_ADD, .inputs = {x, y}});
}

uint32_t build_reduce(struct builder *b, uint32_t part, uint32_t like) {
    const bool is_silent = part == NO_PART;
    if (!b->share->is_partial)
        return part;
    return add_op(b, (struct op){OP_REDUCE,
                                 {is_silent ? like : part},
                                 .reduce = {.is_silent = is_silent,
                                            .is_narrow = model_has_narrow_sums(&b->model->info)}});
}

uint32_t build_pick(struct builder *b, uint32_t x) {
    const uint32_t n_layers = b->model->info.n_layers;
    const bool drops_rows = b->share->feeds_nextn ? b->layer >= n_layers : b->layer + 1 == n_layers;
    return drops_rows ? add_op(b, (struct op){.kind = OP_PICK, .inputs = {x}}) : x;
}
