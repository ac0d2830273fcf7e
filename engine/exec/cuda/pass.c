/* Each enqueue_ function starts at operation `i`, and returns the first that it leaves undone. */
#include "engine/exec/cuda/pass.h"

#include "kernels/cuda/rows.h"
#include "kernels/numbers.h"

_Static_assert((int)MAX_EXPERTS <= GPU_MAX_EXPERTS && MAX_USED_EXPERTS <= 32, "a lane for each");

/* Neighbouring products of one input, or one product and the addition that follows it. */
struct product_group {
    struct gpu_products products;
    uint32_t end_op;
    enum gpu_method method;
    struct gpu_input input; /* it has forms only for GPU_BY_DOTS */
};

static const struct op *op_at(const struct pass *pass, uint32_t i) {
    return &pass->source->segment->ops[i];
}

static bool is_kind(const struct pass *pass, uint32_t i, enum op_kind kind) {
    return i < pass->end_op && op_at(pass, i)->kind == kind;
}

static bool is_product_of(const struct pass *pass, uint32_t i, uint32_t value) {
    return (is_kind(pass, i, OP_MATMUL) || is_kind(pass, i, OP_GATE)) &&
           op_at(pass, i)->inputs[0] == value;
}

static uint32_t last_use(const struct pass *pass, uint32_t value) {
    return pass->source->layout->values[value].last_use;
}

static const float *vector_at(const struct pass *pass, uint32_t i, uint32_t slot) {
    const struct gpu_matrix *vector = pass->source->bindings[i].weights[slot];
    return vector ? vector->data : NULL;
}

/* From operation `i`'s weights, starting at that slot. */
static struct gpu_product product_at(const struct pass *pass, uint32_t i, uint32_t slot,
                                     uint32_t n_matrices) {
    struct gpu_product product = {.n_matrices = n_matrices, .out = pass_value(pass, i + 1)};
    if (n_matrices == 2)
        product.activation =
            activation_get(is_kind(pass, i, OP_GATE) ? op_at(pass, i)->gate.activation
                                                     : op_at(pass, i)->experts.activation);
    for (uint32_t m = 0; m < n_matrices; m++, slot += 2) {
        product.matrices[m] = *(const struct gpu_matrix *)pass->source->bindings[i].weights[slot];
        product.biases[m] = vector_at(pass, i, slot + 1);
    }
    return product;
}

static void join_group(struct product_group *group, const struct pass *pass, uint32_t i) {
    struct gpu_product *product = &group->products.items[group->products.count++];
    *product = product_at(pass, i, 0, is_kind(pass, i, OP_GATE) ? 2 : 1);
    for (uint32_t m = 0; m < product->n_matrices; m++) {
        if (format_is_quantised(format_get(product->matrices[m].format)))
            group->input.quants = pass->work->input.quants;
        else
            group->input.floats = pass->work->input.floats;
    }
}

static struct product_group find_group(const struct pass *pass, uint32_t i) {
    const uint32_t x = op_at(pass, i)->inputs[0];
    struct product_group group = {
        .input = {.n_rows = pass_rows(pass, x), .n_cols = pass_width(pass, x)}};
    do /* a value that nothing reads may share its place with the next */
        join_group(&group, pass, i++);
    while (group.products.count < GPU_MAX_PRODUCTS && is_product_of(pass, i, x) &&
           last_use(pass, i) > i);
    if (group.products.count == 1 && is_kind(pass, i, OP_ADD) && last_use(pass, i) == i) {
        const uint32_t *terms = op_at(pass, i)->inputs;
        if (terms[0] != terms[1]) {
            group.products.items->residual = pass_value(pass, terms[terms[0] == i]);
            group.products.items->out = pass_value(pass, ++i);
        }
    }
    group.end_op = i;
    group.method = gpu_choose_method(&pass->gpu->queue, &group.products, group.input.n_rows);
    if (group.method != GPU_BY_DOTS)
        group.input.quants = group.input.floats = NULL;
    return group;
}

static struct product_group find_next_group(const struct pass *pass, uint32_t i) {
    while (i < pass->end_op && !is_product_of(pass, i, op_at(pass, i)->inputs[0]))
        i++;
    return i < pass->end_op ? find_group(pass, i) : (struct product_group){0};
}

static uint32_t enqueue_group(const struct pass *pass, uint32_t i, bool is_prepared) {
    const struct product_group group = find_group(pass, i);
    const float *x = pass_value(pass, op_at(pass, i)->inputs[0]);
    struct gpu_queue *queue = &pass->gpu->queue;
    const struct product_group next = find_next_group(pass, group.end_op);
    if (group.method == GPU_BY_DOTS) {
        if (!is_prepared)
            gpu_prepare(queue, x, &group.input);
        gpu_multiply_by_dots(queue, &group.products, &group.input, &next.products);
        return group.end_op;
    }
    struct gpu_halves halves = pass->work->halves;
    halves.n_rows = group.input.n_rows;
    halves.n_cols = group.input.n_cols;
    halves.is_interleaved = group.method == GPU_BY_TENSORS;
    gpu_to_halves(queue, x, &halves);
    if (group.method == GPU_BY_TENSORS)
        gpu_multiply_by_tensors(queue, &group.products, &halves, &next.products);
    else
        for (uint32_t p = 0; p < group.products.count; p++)
            gpu_blas_multiply(pass->gpu->blas, &group.products.items[p], &halves,
                              pass->work->spare);
    return group.end_op;
}

static uint32_t enqueue_products(const struct pass *pass, uint32_t i) {
    return enqueue_group(pass, i, false);
}

/* The forms in which the operation after `i` wants its result, if that is a product of it. */
static struct gpu_input input_after(const struct pass *pass, uint32_t i) {
    return is_product_of(pass, i + 1, i + 1) ? find_group(pass, i + 1).input
                                             : (struct gpu_input){0};
}

static uint32_t continue_after(const struct pass *pass, uint32_t i,
                               const struct gpu_input *prepared) {
    return prepared->n_rows ? enqueue_group(pass, i + 1, true) : i + 1;
}

static uint32_t enqueue_norm(const struct pass *pass, uint32_t i) {
    const struct op *op = op_at(pass, i);
    const uint32_t length = pass->source->bindings[i].weight_shapes[0]->n_cols;
    const uint32_t runs_in_row = pass_width(pass, i + 1) / length;
    const struct gpu_norm_args norm = {.x = pass_value(pass, op->inputs[0]),
                                       .weight = vector_at(pass, i, 0),
                                       .out = pass_value(pass, i + 1),
                                       .n_runs = pass_rows(pass, i + 1) * runs_in_row,
                                       .length = length,
                                       .epsilon = op->norm.epsilon};
    const struct gpu_input prepared =
        runs_in_row == 1 ? input_after(pass, i) : (struct gpu_input){0};
    gpu_norm(&pass->gpu->queue, &norm, &prepared);
    return continue_after(pass, i, &prepared);
}

static struct gpu_rows rows_of(const struct pass *pass, bool is_in_rings) {
    return (struct gpu_rows){pass->tables.rows, pass->tables.lists, pass->shape.n_rows,
                             is_in_rings ? pass->source->segment->limits.n_ring_pages : 0};
}

static struct gpu_rotation rotation_at(const struct pass *pass, uint32_t i) {
    const struct op *op = op_at(pass, i);
    const struct rope *rope = &pass->source->segment->ropes[op->rope.index];
    const float *frequencies = pass->work->frequencies + op->rope.index * (MAX_HEAD_SIZE / 2);
    return (struct gpu_rotation){
        .x = pass_value(pass, op->inputs[0]),
        .out = pass_value(pass, i + 1),
        .width = pass_width(pass, i + 1),
        .rope = {.frequencies = frequencies,
                 .long_frequencies =
                     frequencies + (op->rope.follows_length ? MAX_HEAD_SIZE / 2 : 0),
                 .head_size = rope->head_size,
                 .n_pairs = rope->n_pairs,
                 .pairs_are_adjacent = rope->pairing == ROPE_ADJACENT,
                 .magnitude = rope->magnitude}};
}

/* `keys` and `queries` are rotations still to be done, or have a width of 0. */
static uint32_t enqueue_rotated_attention(const struct pass *pass, uint32_t i,
                                          struct gpu_rotation keys, struct gpu_rotation queries) {
    const struct op *op = op_at(pass, i);
    const struct gpu_cache *cache = pass->source->bindings[i].state;
    const struct gpu_store_args store = {.cache = *cache,
                                         .keys =
                                             keys.width ? keys.x : pass_value(pass, op->inputs[1]),
                                         .values = pass_value(pass, op->inputs[2]),
                                         .key_rope = keys.rope,
                                         .queries = queries};
    const struct gpu_attention attention = {
        .cache = *cache,
        .rows = rows_of(pass, pass->source->bindings[i].state_shape->kind == STATE_RING),
        .runs = pass->tables.runs,
        .n_runs = pass->shape.n_runs,
        .longest_run = pass->shape.longest_run,
        .queries = pass_value(pass, op->inputs[0]),
        .out = pass_value(pass, i + 1),
        .n_heads = pass_width(pass, i + 1) / cache->head_size,
        .scale = op->attention.scale,
        .window = op->attention.window ? min_size(op->attention.window, INT32_MAX) : INT32_MAX,
        .sinks = vector_at(pass, i, 0)};
    const struct gpu_input prepared = input_after(pass, i);
    gpu_store(&pass->gpu->queue, &attention.rows, &store);
    gpu_attend(&pass->gpu->queue, &attention, &prepared);
    return continue_after(pass, i, &prepared);
}

static uint32_t enqueue_attention(const struct pass *pass, uint32_t i) {
    return enqueue_rotated_attention(pass, i, (struct gpu_rotation){0}, (struct gpu_rotation){0});
}

/* Whether operation `i` rotates keys that only the next one, an attention, reads. */
static bool rotates_keys(const struct pass *pass, uint32_t i) {
    if (!is_kind(pass, i, OP_ROPE) || !is_kind(pass, i + 1, OP_ATTENTION))
        return false;
    const uint32_t *inputs = op_at(pass, i + 1)->inputs;
    return inputs[0] != i + 1 && inputs[1] == i + 1 && inputs[2] != i + 1 &&
           last_use(pass, i + 1) == i + 1;
}

static uint32_t enqueue_rope(const struct pass *pass, uint32_t i) {
    const struct gpu_rotation rotation = rotation_at(pass, i);
    if (rotates_keys(pass, i))
        return enqueue_rotated_attention(pass, i + 1, rotation, (struct gpu_rotation){0});
    if (rotates_keys(pass, i + 1) && op_at(pass, i + 1)->inputs[0] != i + 1 &&
        op_at(pass, i + 2)->inputs[2] != i + 1)
        return enqueue_rotated_attention(pass, i + 2, rotation_at(pass, i + 1), rotation);
    const struct gpu_rows rows = rows_of(pass, false);
    gpu_rotate(&pass->gpu->queue, &rows, &rotation);
    return i + 1;
}

static uint32_t enqueue_add(const struct pass *pass, uint32_t i) {
    const uint32_t *terms = op_at(pass, i)->inputs;
    gpu_add(&pass->gpu->queue, pass_value(pass, terms[0]), pass_value(pass, terms[1]),
            pass_rows(pass, i + 1), pass_width(pass, i + 1), pass_value(pass, i + 1));
    return i + 1;
}

static uint32_t enqueue_pick(const struct pass *pass, uint32_t i) {
    gpu_pick(&pass->gpu->queue, pass_value(pass, op_at(pass, i)->inputs[0]), pass->tables.picks,
             pass->shape.n_outputs, pass_width(pass, i + 1), pass_value(pass, i + 1));
    return i + 1;
}

static uint32_t enqueue_pad(const struct pass *pass, uint32_t i) {
    const struct op *op = op_at(pass, i);
    gpu_pad(&pass->gpu->queue, pass_value(pass, op->inputs[0]), pass_rows(pass, i + 1),
            pass_width(pass, op->inputs[0]), op->pad.n_before, pass_width(pass, i + 1),
            pass_value(pass, i + 1));
    return i + 1;
}

static uint32_t enqueue_route(const struct pass *pass, uint32_t i) {
    const struct op *op = op_at(pass, i);
    gpu_choose_experts(&pass->gpu->queue, pass_value(pass, op->inputs[0]), pass_rows(pass, i + 1),
                       pass_width(pass, op->inputs[0]), op->route.n_used, pass_value(pass, i + 1));
    return i + 1;
}

static uint32_t enqueue_experts(const struct pass *pass, uint32_t i) {
    const struct op *op = op_at(pass, i);
    const struct gpu_experts experts = {.gate = product_at(pass, i, GATE_MATRIX, 2),
                                        .down = product_at(pass, i, DOWN_MATRIX, 1),
                                        .x = pass_value(pass, op->inputs[0]),
                                        .choices = pass_value(pass, op->inputs[EXPERTS_ROUTES]),
                                        .out = pass_value(pass, i + 1),
                                        .n_rows = pass_rows(pass, i + 1),
                                        .n_used = pass_width(pass, op->inputs[EXPERTS_ROUTES]) / 2,
                                        .first_expert = op->experts.first,
                                        .work = pass->work->experts};
    gpu_run_experts(&pass->gpu->queue, &experts);
    return i + 1;
}

static uint32_t enqueue_cap(const struct pass *pass, uint32_t i) {
    const struct op *op = op_at(pass, i);
    gpu_cap(&pass->gpu->queue, pass_value(pass, op->inputs[0]), op->cap.limit,
            pass_rows(pass, i + 1), pass_width(pass, i + 1), pass_value(pass, i + 1));
    return i + 1;
}

static uint32_t (*const enqueuers[OP_KIND_COUNT])(const struct pass *pass, uint32_t i) = {
    [OP_NORM] = enqueue_norm,           [OP_MATMUL] = enqueue_products,
    [OP_GATE] = enqueue_products,       [OP_ROPE] = enqueue_rope,
    [OP_ATTENTION] = enqueue_attention, [OP_ADD] = enqueue_add,
    [OP_PICK] = enqueue_pick,           [OP_PAD] = enqueue_pad,
    [OP_EXPERTS] = enqueue_experts,     [OP_CAP] = enqueue_cap,
    [OP_ROUTE] = enqueue_route,
};

uint64_t pass_features(void) {
    uint64_t features = FEATURE(OP_REDUCE); /* it ends a pass */
    for (uint32_t kind = 0; kind < OP_KIND_COUNT; kind++)
        features |= enqueuers[kind] ? FEATURE(kind) : 0;
    return features;
}

void pass_enqueue(const struct pass *pass) {
    for (uint32_t i = pass->first_op; i < pass->end_op;)
        i = pass_rows(pass, i + 1) ? enqueuers[op_at(pass, i)->kind](pass, i) : i + 1;
}
