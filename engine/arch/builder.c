#include "engine/arch/builder.h"

#include <assert.h>
#include <string.h>

#include "engine/arch/tensors.h"

static uint32_t scale_cut(uint32_t cut, uint32_t from, uint32_t to, uint32_t multiple) {
    return from == 0     ? 0
           : cut == from ? to
                         : (uint32_t)((uint64_t)cut * to / from) / multiple * multiple;
}

static struct range scale_range(struct range range, uint32_t from, uint32_t to, uint32_t multiple) {
    const uint32_t first = scale_cut(range.first, from, to, multiple);
    return (struct range){first, scale_cut(range.first + range.count, from, to, multiple) - first};
}

/* A layer may have several KV heads where the axis has one. The shares that repeat that one then
 * divide those, since each KV head of a share must have as many query heads as the others. */
static void take_heads(struct builder *b) {
    const struct attention_spec *spec = &b->spec.attention;
    const struct range queries = b->share->queries;
    const uint32_t n_pieces = b->model->info.n_queries_each;
    const uint32_t n_each = spec->n_kv_heads ? spec->n_heads / spec->n_kv_heads : 0;
    struct range *kv_heads = &b->parts[AXIS_KV_HEADS];
    if (queries.count && kv_heads->count == 1) {
        b->heads = scale_range(queries, n_pieces, n_each, 1);
        b->heads.first += kv_heads->first * n_each;
        kv_heads->count = b->heads.count > 0;
        return;
    }
    if (queries.count) {
        const struct range own = scale_range(queries, n_pieces, kv_heads->count, 1);
        *kv_heads = (struct range){.first = kv_heads->first + own.first, .count = own.count};
    }
    b->heads = range_times(*kv_heads, n_each);
}

void builder_start_layer(struct builder *b, uint32_t layer) {
    const struct model_info *info = &b->model->info;
    b->layer = layer;
    b->next_weight = b->next_state = 1 + builder_place(b) * HANDLES_PER_LAYER;
    b->axis = AXIS_VOCABULARY;
    b->parts[AXIS_VOCABULARY] = share_part(b->share, info, AXIS_VOCABULARY);
    if (layer == info->n_layers)
        return;
    b->spec = b->model->layers[builder_block(b)];
    const struct ffn_spec *ffn = &b->spec.ffn;
    const uint32_t ffn_multiple = ffn->n_experts ? ffn->expert_width : WEIGHT_ROW_ALIGNMENT;
    for (size_t axis = 0; axis < AXIS_VOCABULARY; axis++)
        b->parts[axis] =
            scale_range(share_part(b->share, info, axis), info->axis_sizes[axis],
                        layer_axis_size(&b->spec, axis), axis == AXIS_FFN ? ffn_multiple : 1);
    take_heads(b);
    b->dense_rows = scale_range(b->parts[AXIS_FFN], layer_axis_size(&b->spec, AXIS_FFN), ffn->width,
                                WEIGHT_ROW_ALIGNMENT);
}

void builder_start_nextn(struct builder *b) {
    builder_start_layer(b, b->model->info.n_layers + 1);
}

struct matrix matrix_of(const char *name, uint32_t n_rows, uint32_t n_cols) {
    return (struct matrix){
        .name = name, .n_rows = n_rows, .n_cols = n_cols, .rows = {0, n_rows}, .cols = {0, n_cols}};
}

struct matrix matrix_of_units(const char *name, uint32_t n_units, struct range own, uint32_t size,
                              uint32_t n_cols) {
    struct matrix matrix = matrix_of(name, n_units * size, n_cols);
    matrix.rows = range_times(own, size);
    return matrix;
}

struct matrix matrix_by_rows(const struct builder *b, const char *name, uint32_t n_units,
                             struct range own, uint32_t size) {
    return matrix_of_units(name, n_units, own, size, b->model->info.width);
}

struct matrix matrix_by_columns(const struct builder *b, const char *name, uint32_t n_units,
                                struct range own, uint32_t size) {
    struct matrix matrix = matrix_of(name, b->model->info.width, n_units * size);
    matrix.cols = range_times(own, size);
    return matrix;
}

struct matrix matrix_merged(const struct builder *b, struct matrix matrix, const char *name,
                            uint32_t first_row, uint32_t n_rows) {
    if (builder_find_tensor(b, name)) {
        matrix.name = name;
        matrix.n_rows = n_rows;
        matrix.rows.first += first_row;
    }
    return matrix;
}

uint32_t build_op(struct builder *b, struct op op) {
    buffer_append(&b->ops, &op, sizeof op);
    buffer_append(&b->axes, &b->axis, sizeof b->axis);
    return (uint32_t)BUFFER_COUNT(&b->ops, struct op);
}

uint32_t build_norm(struct builder *b, uint32_t x, const char *name, uint32_t length) {
    const uint32_t weight = tensors_add_vector(b, (struct vector){.name = name, .length = length});
    return build_op(b, (struct op){OP_NORM, {x}, {weight}, .norm.epsilon = b->model->norm_epsilon});
}

uint32_t build_group_norm(struct builder *b, uint32_t x, uint32_t size, const char *name,
                          uint32_t length) {
    const struct vector weight = {.name = name, .length = length};
    return build_op(b,
                    (struct op){OP_GROUP_NORM,
                                {x},
                                {name ? tensors_add_vector(b, weight) : HANDLE_NONE},
                                .group_norm = {.epsilon = b->model->norm_epsilon, .size = size}});
}

uint32_t build_layer_norm(struct builder *b, uint32_t x, const char *name, uint32_t size,
                          float epsilon) {
    struct op op = {
        OP_GROUP_NORM, {x}, .group_norm = {.epsilon = epsilon, .size = size, .is_centred = true}};
    op.weights[0] = tensors_add_vector(b, (struct vector){.name = name, .length = size});
    op.weights[1] =
        tensors_add_vector(b, (struct vector){.name = name, .suffix = ".bias", .length = size});
    return build_op(b, op);
}

uint32_t build_matmul(struct builder *b, uint32_t x, struct matrix matrix) {
    struct op op = {.kind = OP_MATMUL, .inputs = {x}};
    const struct weight_source source = tensors_add_scaled(b, matrix, &op, 0);
    if (source.shape.n_cols != matrix.cols.count)
        op.inputs[0] =
            build_op(b, (struct op){OP_PAD,
                                    {x},
                                    {source.handle},
                                    .pad.n_before = matrix.cols.first - source.first_col});
    return build_op(b, op);
}

uint32_t build_grouped(struct builder *b, uint32_t x, struct matrix stack, uint32_t n_groups) {
    struct op op = {.kind = OP_GROUPED_MATMUL, .inputs = {x}, .grouped.n_groups = n_groups};
    tensors_add_scaled(b, stack, &op, 0);
    return build_op(b, op);
}

uint32_t build_gate(struct builder *b, uint32_t x, struct matrix gate, struct matrix up) {
    struct op op = {
        .kind = OP_GATE,
        .inputs = {x},
        .gate = {.activation = b->model->architecture->activation, .limit = b->spec.ffn.limit}};
    tensors_add_scaled(b, gate, &op, GATE_MATRIX);
    tensors_add_scaled(b, up, &op, UP_MATRIX);
    return build_op(b, op);
}

uint32_t build_route(struct builder *b, uint32_t x, struct matrix router, uint32_t named) {
    const struct ffn_spec *spec = &b->spec.ffn;
    struct op product = {.kind = OP_MATMUL, .inputs = {x}, .matmul.is_exact = true};
    tensors_add_matrix(b, router, &product, 0);
    const uint32_t scores = build_op(b, product);
    if (!builder_has_trait(b, HAS_BIASED_ROUTER))
        return build_op(b, (struct op){OP_ROUTE, {scores}, .route.n_used = spec->routing.n_used});
    const struct vector bias = {.name = "exp_probs_b",
                                .suffix = ".bias",
                                .length = spec->n_experts,
                                .is_optional = spec->routing.gating == GATING_SOFTMAX};
    return build_op(b, (struct op){OP_BIASED_ROUTE,
                                   {scores, named},
                                   {named ? HANDLE_NONE : tensors_add_vector(b, bias)},
                                   .biased_route = spec->routing});
}

uint32_t build_experts(struct builder *b, uint32_t x, uint32_t routes,
                       const struct matrix stacks[3]) {
    struct op op = {.kind = OP_EXPERTS,
                    .inputs = {[EXPERTS_X] = x, [EXPERTS_ROUTES] = routes},
                    .experts = {.activation = b->model->architecture->activation,
                                .first = b->parts[AXIS_FFN].first / b->spec.ffn.expert_width,
                                .is_fused = !stacks[1].name,
                                .limit = b->spec.ffn.expert_limit}};
    for (size_t i = 0; i < 3; i++)
        if (stacks[i].name)
            tensors_add_scaled(b, stacks[i], &op, 2 * i);
    return build_op(b, op);
}

/* Of those that one model has. */
static bool are_same_ropes(const struct rope *a, const struct rope *b, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (a[i].head_size != b[i].head_size || a[i].n_pairs != b[i].n_pairs ||
            a[i].magnitude != b[i].magnitude ||
            memcmp(a[i].frequencies, b[i].frequencies, a->n_pairs * sizeof *a->frequencies) != 0)
            return false;
    return true;
}

/* The place of the layer's ropes among the segment's. */
static uint32_t add_ropes(struct builder *b, uint32_t count) {
    const struct rope *ropes = b->spec.attention.ropes;
    struct segment *segment = &b->subgraph->segment;
    uint32_t index = 0;
    while (index < segment->n_ropes && !are_same_ropes(&segment->ropes[index], ropes, count))
        index += count;
    assert(index + count <= MAX_ROPES);
    memcpy(&segment->ropes[index], ropes, count * sizeof *ropes);
    segment->n_ropes += index == segment->n_ropes ? count : 0;
    return index;
}

uint32_t build_rope(struct builder *b, uint32_t x) {
    const uint32_t count = b->model->info.longest_short_sequence < UINT32_MAX ? 2 : 1;
    return build_op(
        b, (struct op){
               OP_ROPE, {x}, .rope = {.index = add_ropes(b, count), .follows_length = count == 2}});
}

uint32_t build_part_rope(struct builder *b, uint32_t x, struct part_rope part) {
    part.index = add_ropes(b, 1);
    part.block = part.block ? part.block : 1;
    return build_op(b, (struct op){OP_PART_ROPE, {x}, .part_rope = part});
}

uint32_t build_slice(struct builder *b, uint32_t x, uint32_t period, struct range columns) {
    return build_op(
        b,
        (struct op){OP_SLICE,
                    {x},
                    .slice = {.period = period, .first = columns.first, .count = columns.count}});
}

uint32_t build_join(struct builder *b, uint32_t x, uint32_t y) {
    return x == NO_PART ? y : build_op(b, (struct op){.kind = OP_JOIN, .inputs = {x, y}});
}

uint32_t build_modulate(struct builder *b, uint32_t x, enum modulation function, uint32_t gate) {
    return build_op(b, (struct op){OP_MODULATE,
                                   {[MODULATE_X] = x, [MODULATE_GATE] = gate},
                                   .modulate.function = function});
}

uint32_t build_activate(struct builder *b, uint32_t x, struct activating activating,
                        uint32_t factor) {
    return build_op(b, (struct op){OP_ACTIVATE, {x, factor}, .activate = activating});
}

uint32_t build_scale(struct builder *b, uint32_t x, float factor, uint32_t vector) {
    return build_op(b, (struct op){OP_SCALE, {x}, {vector}, .scale.factor = factor});
}

uint32_t build_dot(struct builder *b, uint32_t x, uint32_t y, uint32_t size) {
    return build_op(b, (struct op){OP_DOT, {x, y}, .dot.size = size});
}

uint32_t build_cap(struct builder *b, uint32_t x, float cap) {
    return build_op(b, (struct op){OP_CAP, {x}, .cap.limit = cap});
}

uint32_t build_add(struct builder *b, uint32_t x, uint32_t y) {
    return x == NO_PART ? y : build_op(b, (struct op){.kind = OP_ADD, .inputs = {x, y}});
}

static uint32_t reduce(struct builder *b, uint32_t part, uint32_t like, bool is_narrow) {
    const bool is_silent = part == NO_PART;
    BUFFER_PUSH(&b->sums, struct summed, .like = like, .axis = b->axis);
    if (!b->share->is_partial)
        return part;
    return build_op(b, (struct op){OP_REDUCE,
                                   {is_silent ? like : part},
                                   .reduce = {.is_silent = is_silent, .is_narrow = is_narrow}});
}

uint32_t build_reduce(struct builder *b, uint32_t part, uint32_t like) {
    return reduce(b, part, like, model_has_narrow_sums(&b->model->info));
}

uint32_t build_exact_reduce(struct builder *b, uint32_t part, uint32_t like) {
    return reduce(b, part, like, false);
}

uint32_t build_pick(struct builder *b, uint32_t x) {
    const uint32_t n_layers = b->model->info.n_layers;
    const bool drops_rows =
        builder_taps_all_rows(b) ? b->layer >= n_layers : b->layer + 1 == n_layers;
    return drops_rows ? build_op(b, (struct op){.kind = OP_PICK, .inputs = {x}}) : x;
}
