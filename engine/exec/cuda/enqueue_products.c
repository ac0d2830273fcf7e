/* Products and experts, with the norm before them and the addition after. */
#include "engine/exec/cuda/enqueue.h"

_Static_assert((int)MAX_EXPERTS <= GPU_MAX_EXPERTS && MAX_USED_EXPERTS <= 32, "a lane for each");
_Static_assert((int)GPU_MAX_PRODUCTS < LINGER, "an input outlasts a kernel's products");

bool is_norm_of_products(const struct pass *pass, uint32_t i) {
    if (!is_kind(pass, i, OP_NORM))
        return false;
    const uint32_t value = i + 1, last = last_use(pass, value);
    if (norm_length(pass, i) != pass_width(pass, value) || last >= pass->end_op ||
        last_use(pass, op_at(pass, i)->inputs[0]) < last)
        return false;
    for (uint32_t j = value; j <= last; j++)
        if (count_reads(pass, j, value) && !is_kind(pass, j, OP_MATMUL) &&
            !is_kind(pass, j, OP_GATE) && !is_kind(pass, j, OP_EXPERTS))
            return false;
    return true;
}

static struct gpu_input input_of(const struct pass *pass, uint32_t i) {
    const uint32_t value = op_at(pass, i)->inputs[0];
    struct gpu_input input = {.x = pass_value(pass, value),
                              .n_rows = pass_rows(pass, value),
                              .n_cols = pass_width(pass, value),
                              .outlasts_product = pass_has_few_rows(pass)};
    if (is_norm_of_products(pass, value - 1)) {
        input.x = input_at(pass, value - 1, 0);
        input.norm = norm_at(pass, value - 1);
    }
    return input;
}

/* Adds the weight at `place` of operation `i`, and the bias that follows it. */
static void add_matrix(struct gpu_product *product, const struct pass *pass, uint32_t i,
                       uint32_t place) {
    product->biases[product->n_matrices] = vector_at(pass, i, place + 1);
    product->matrices[product->n_matrices++] =
        *(const struct gpu_matrix *)pass->source->bindings[i].weights[place];
}

static struct gpu_product product_at(const struct pass *pass, uint32_t i, uint32_t place) {
    struct gpu_product product = {.width = pass_width(pass, i + 1), .out = pass_value(pass, i + 1)};
    add_matrix(&product, pass, i, place);
    return product;
}

/* If all that reads the product of operation `i` is an addition just after it, that joins in. */
static uint32_t add_residual(struct gpu_product *product, const struct pass *pass, uint32_t i) {
    const uint32_t value = i + 1;
    if (!is_kind(pass, i + 1, OP_ADD) || last_use(pass, value) != i + 1 ||
        count_reads(pass, i + 1, value) != 1)
        return i + 1;
    const uint32_t *terms = op_at(pass, i + 1)->inputs;
    product->residual = pass_value(pass, terms[terms[0] == value]);
    product->out = pass_value(pass, value + 1);
    return i + 2;
}

/* Whether operation `i` may share the kernel of those from `first` on. A value that nothing reads
 * may share its place with the next. */
static bool joins(const struct pass *pass, const struct gpu_products *group, uint32_t first,
                  uint32_t i) {
    if (group->count == GPU_MAX_PRODUCTS || !is_kind(pass, first, OP_MATMUL) ||
        !is_kind(pass, i, OP_MATMUL) || last_use(pass, i) <= i ||
        op_at(pass, i)->inputs[0] != op_at(pass, first)->inputs[0])
        return false;
    const struct gpu_product product = product_at(pass, i, 0);
    return gpu_product_is_in_halves(&pass->gpu->queue, &product) ==
           gpu_product_is_in_halves(&pass->gpu->queue, group->items);
}

uint32_t enqueue_products(const struct pass *pass, uint32_t i) {
    struct gpu_products group = {{product_at(pass, i, 0)}, 1};
    if (is_kind(pass, i, OP_GATE)) {
        add_matrix(group.items, pass, i, UP_MATRIX);
        group.items->activation = activation_get(op_at(pass, i)->gate.activation);
    }
    uint32_t end = i + 1;
    for (; joins(pass, &group, i, end); end++)
        group.items[group.count++] = product_at(pass, end, 0);
    if (group.count == 1)
        end = add_residual(group.items, pass, i);
    const struct gpu_input input = input_of(pass, i);
    gpu_multiply(&pass->gpu->queue, &group, &input, &pass->work->input);
    return end;
}

/* In fused experts, the up matrix is the gate matrix from one expert's width on. */
static struct gpu_product gates_at(const struct pass *pass, uint32_t i, uint32_t width) {
    const struct op *op = op_at(pass, i);
    struct gpu_product gates = {.width = width,
                                .expert_rows = op->experts.is_fused ? 2 * width : width,
                                .activation = activation_get(op->experts.activation)};
    add_matrix(&gates, pass, i, GATE_MATRIX);
    add_matrix(&gates, pass, i, op->experts.is_fused ? GATE_MATRIX : UP_MATRIX);
    if (op->experts.is_fused) {
        struct gpu_matrix *up = &gates.matrices[1];
        up->data = (char *)up->data + gpu_tiles_bytes(up, width / GPU_TILE_ROWS);
        gates.biases[1] = gates.biases[0] ? gates.biases[0] + width : NULL;
    }
    return gates;
}

static struct gpu_routing routing_at(const struct pass *pass, uint32_t i) {
    return (struct gpu_routing){
        .scores = pass_can_defer(pass, i, OP_ROUTE, OP_EXPERTS) ? input_at(pass, i, 0) : NULL,
        .choices = pass_value(pass, i + 1),
        .n_experts = pass_width(pass, op_at(pass, i)->inputs[0]),
        .n_used = op_at(pass, i)->route.n_used};
}

uint32_t enqueue_route(const struct pass *pass, uint32_t i) {
    const struct gpu_routing routing = routing_at(pass, i);
    if (!routing.scores)
        gpu_choose_experts(&pass->gpu->queue, input_at(pass, i, 0), pass_rows(pass, i + 1),
                           routing.n_experts, routing.n_used, pass_value(pass, i + 1));
    return i + 1;
}

uint32_t enqueue_experts(const struct pass *pass, uint32_t i) {
    const struct op *op = op_at(pass, i);
    struct gpu_experts experts = {.down = product_at(pass, i, DOWN_MATRIX),
                                  .input = input_of(pass, i),
                                  .routing = routing_at(pass, op->inputs[EXPERTS_ROUTES] - 1)};
    experts.routing.first_expert = op->experts.first;
    experts.gate = gates_at(pass, i, experts.down.matrices->n_cols);
    experts.down.expert_rows = experts.down.width;
    experts.routing.n_held = experts.down.matrices->n_rows / experts.down.width;
    /* Otherwise the sum might take the place of the choices. */
    const uint32_t end = pass_has_few_rows(pass) ? add_residual(&experts.down, pass, i) : i + 1;
    gpu_run_experts(&pass->gpu->queue, &experts, &pass->work->experts, &pass->work->input);
    return end;
}
