/* The rules of products with weights, and of the routers that choose among them. */
#include <inttypes.h>

#include "engine/graph/rules.h"
#include "kernels/activation.h"
#include "kernels/numbers.h"

static bool check_projection(const struct operands *o, size_t place, uint32_t n_cols,
                             struct error *err) {
    const struct weight_shape *matrix = o->weights[place], *bias = o->weights[place + 1];
    if (!matrix || matrix->kind != WEIGHT_MATRIX || matrix->n_cols != n_cols)
        return fail(err, "it needs a matrix of %u columns", n_cols);
    if (bias && !is_vector(bias, matrix->n_rows))
        return fail(err, "its bias must be a vector of length %u", matrix->n_rows);
    o->out->width = matrix->n_rows;
    return true;
}

static bool check_matrix_scales(const struct operands *o, uint32_t length, struct error *err) {
    for (size_t i = FIRST_SCALE; i < MAX_OP_WEIGHTS; i++)
        if (o->weights[i] && !is_vector(o->weights[i], length))
            return fail(err, "a matrix's scale must be a vector of length %u", length);
    return true;
}

static bool check_one_matrix(const struct operands *o, struct error *err) {
    return check_projection(o, 0, o->inputs[0]->width, err);
}

static bool check_matmul(const struct operands *o, struct error *err) {
    return check_one_matrix(o, err) && check_matrix_scales(o, 1, err);
}

static bool check_grouped(const struct operands *o, struct error *err) {
    const uint32_t n_groups = o->op->grouped.n_groups;
    return check_runs_of(o, n_groups, err) &&
           check_projection(o, 0, o->inputs[0]->width / n_groups, err) &&
           check_matrix_scales(o, 1, err) &&
           (o->out->width % (n_groups * WEIGHT_ROW_ALIGNMENT) == 0 ||
            fail(err, "each of its %u matrices must have a multiple of %d rows", n_groups,
                 WEIGHT_ROW_ALIGNMENT));
}

static bool check_activation(uint32_t activation, float limit, struct error *err) {
    return check_choice("activation", activation, ACTIVATION_COUNT, err) &&
           (limit >= 0 || fail(err, "its limit is %g", limit));
}

static bool check_gate_and_up(const struct operands *o, struct error *err) {
    return check_projection(o, GATE_MATRIX, o->inputs[0]->width, err) &&
           check_projection(o, UP_MATRIX, o->inputs[0]->width, err) &&
           (o->weights[GATE_MATRIX]->n_rows == o->out->width ||
            fail(err, "its matrices differ in rows"));
}

static bool check_gate(const struct operands *o, struct error *err) {
    return check_activation(o->op->gate.activation, o->op->gate.limit, err) &&
           check_gate_and_up(o, err) && check_matrix_scales(o, 1, err);
}

static bool check_route(const struct operands *o, struct error *err) {
    const uint32_t n_experts = o->inputs[0]->width, n_used = o->op->route.n_used;
    o->out->width = 2 * n_used;
    return (n_experts <= MAX_EXPERTS && n_used >= 1 &&
            n_used <= min_size(n_experts, MAX_USED_EXPERTS)) ||
           fail(err, "it cannot use %u of %u experts", n_used, n_experts);
}

static bool check_biased_route(const struct operands *o, struct error *err) {
    const struct routing *routing = &o->op->biased_route;
    const uint32_t n_experts = o->inputs[0]->width, n_groups = routing->n_groups;
    if (!check_route(o, err) || !check_choice("gating", routing->gating, GATING_COUNT, err) ||
        !check_scale(routing->scale, err) || !check_runs_of(o, n_groups, err) ||
        !check_input_width(o, 1, routing->n_used, err))
        return false;
    if (routing->n_used_groups > n_groups ||
        routing->n_used_groups * (n_experts / n_groups) < routing->n_used)
        return fail(err, "it cannot take %u experts from %u of %u groups", routing->n_used,
                    routing->n_used_groups, n_groups);
    return !o->weights[0] || is_vector(o->weights[0], n_experts) ||
           fail(err, "its bias must be a vector of length %u", n_experts);
}

/* Its routes come from a router, so a back end can rely on their numbers. */
static bool check_experts(const struct operands *o, struct error *err) {
    const struct op *op = o->op;
    const uint32_t width = o->inputs[EXPERTS_X]->width, routes = op->inputs[EXPERTS_ROUTES];
    if (!maker_of(o, EXPERTS_ROUTES, OP_ROUTE) && !maker_of(o, EXPERTS_ROUTES, OP_BIASED_ROUTE))
        return fail(err, "value %u holds no routes", routes);
    if (op->experts.is_fused && (op->weights[UP_MATRIX] || op->weights[UP_MATRIX + 1]))
        return fail(err, "it has too many weights");
    if (!check_activation(op->experts.activation, op->experts.limit, err) ||
        !(op->experts.is_fused ? check_one_matrix : check_gate_and_up)(o, err))
        return false;
    const uint32_t n_stacked_rows = o->out->width;
    const uint32_t hidden_width = o->weights[DOWN_MATRIX] ? o->weights[DOWN_MATRIX]->n_cols : 1;
    const uint32_t rows_of_each = hidden_width * (op->experts.is_fused ? 2 : 1);
    const uint32_t n_held = n_stacked_rows / rows_of_each;
    if (!check_projection(o, DOWN_MATRIX, hidden_width, err))
        return false;
    if (n_stacked_rows % rows_of_each || o->out->width != (uint64_t)n_held * width ||
        (width | hidden_width) % WEIGHT_ROW_ALIGNMENT)
        return fail(err, "its matrices must stack the same experts, in whole groups of %d rows",
                    WEIGHT_ROW_ALIGNMENT);
    o->out->width = width;
    if (!check_matrix_scales(o, n_held, err))
        return false;
    return (uint64_t)op->experts.first + n_held <= MAX_EXPERTS ||
           fail(err, "it cannot hold %u experts from number %u on", n_held, op->experts.first);
}

static bool check_pad(const struct operands *o, struct error *err) {
    const struct weight_shape *matrix = o->weights[0];
    const uint64_t end = (uint64_t)o->op->pad.n_before + o->inputs[0]->width;
    if (!matrix || matrix->kind != WEIGHT_MATRIX || matrix->n_cols < end)
        return fail(err, "it needs a matrix of at least %" PRIu64 " columns", end);
    o->out->width = matrix->n_cols;
    return true;
}

void cost_weights(const struct operands *o, struct op_cost *cost) {
    for (size_t i = 0; i < MAX_OP_WEIGHTS; i++) {
        const struct weight_shape *weight = o->weights[i];
        if (!weight)
            continue;
        cost->weight_bytes += weight_shape_bytes(weight);
        cost->formats |= UINT64_C(1) << weight->format;
        if (weight->kind == WEIGHT_MATRIX)
            cost->multiplies += (double)weight->n_rows * weight->n_cols;
    }
}

static void cost_experts(const struct operands *o, struct op_cost *cost) {
    struct op_cost own = {0};
    cost_weights(o, &own);
    cost->expert_bytes += own.weight_bytes;
    cost->expert_multiplies += own.multiplies;
    cost->formats |= own.formats;
}

static void cost_route(const struct operands *o, struct op_cost *cost) {
    cost_weights(o, cost);
    cost->n_experts = o->inputs[0]->width;
    cost->n_used_experts = o->op->route.n_used;
}

static uint64_t scale_features(const struct op *op) {
    for (size_t i = FIRST_SCALE; i < MAX_OP_WEIGHTS; i++)
        if (op->weights[i] != HANDLE_NONE)
            return FEATURE(FEATURE_SCALES);
    return 0;
}

static uint64_t gate_features(const struct op *op) {
    return scale_features(op) | (op->gate.limit > 0 ? FEATURE(FEATURE_LIMITS) : 0);
}

static uint64_t experts_features(const struct op *op) {
    return scale_features(op) | (op->experts.limit > 0 ? FEATURE(FEATURE_LIMITS) : 0) |
           (op->experts.is_fused ? FEATURE(FEATURE_FUSED_EXPERTS) : 0);
}

const struct op_rule product_rules[OP_KIND_COUNT] = {
    [OP_MATMUL] = {"matmul", 1, 2, WORDS(matmul), .check = check_matmul, .cost = cost_weights,
                   .features = scale_features},
    [OP_GROUPED_MATMUL] = {"grouped matmul", 1, 1, WORDS(grouped), .check = check_grouped,
                           .cost = cost_weights, .features = scale_features},
    [OP_GATE] = {"gate", 1, 4, WORDS(gate), .check = check_gate, .cost = cost_weights,
                 .features = gate_features},
    [OP_PAD] = {"pad", 1, 1, WORDS(pad), .check = check_pad},
    [OP_ROUTE] = {"route", 1, 0, WORDS(route), .check = check_route, .cost = cost_route},
    [OP_BIASED_ROUTE] = {"biased route", 2, 1, WORDS(biased_route), .check = check_biased_route,
                         .cost = cost_route, .n_optional_inputs = 1},
    [OP_EXPERTS] = {"experts", 2, 6, WORDS(experts), .check = check_experts, .cost = cost_experts,
                    .features = experts_features},
};
