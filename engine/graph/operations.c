#include "engine/graph/operations.h"

#include <inttypes.h>
#include <math.h>

#include "kernels/activation.h"
#include "kernels/delta.h"
#include "kernels/numbers.h"

struct operands {
    const struct segment *segment;
    const struct op *op;
    const struct value_layout *inputs[MAX_OP_INPUTS];
    const struct weight_shape *weights[MAX_OP_WEIGHTS]; /* NULL where the operation names none */
    const struct state_shape *state;                    /* likewise */
    struct value_layout *out; /* starts with the shape of the first input */
};

static bool is_vector(const struct weight_shape *weight, uint64_t length) {
    return weight && weight->kind == WEIGHT_VECTOR && weight->n_cols == length;
}

static bool check_choice(const char *what, uint32_t value, uint32_t count, struct error *err) {
    return value < count || fail(err, "it has no %s %u", what, value);
}

static bool check_scale(float scale, struct error *err) {
    return (isfinite(scale) && scale > 0) || fail(err, "its scale is %g", scale);
}

static bool check_unpicked(const struct operands *o, struct error *err) {
    return !o->inputs[0]->is_picked || fail(err, "it needs all of the step's rows");
}

static bool check_norm(const struct operands *o, struct error *err) {
    const struct weight_shape *weight = o->weights[0];
    const float epsilon = o->op->norm.epsilon;
    if (!weight || weight->kind != WEIGHT_VECTOR || o->out->width % weight->n_cols != 0)
        return fail(err, "it needs a vector whose length divides %u", o->out->width);
    return (isfinite(epsilon) && epsilon >= 0) || fail(err, "its epsilon is %g", epsilon);
}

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

static bool check_gate_and_up(const struct operands *o, struct error *err) {
    return check_projection(o, GATE_MATRIX, o->inputs[0]->width, err) &&
           check_projection(o, UP_MATRIX, o->inputs[0]->width, err) &&
           (o->weights[GATE_MATRIX]->n_rows == o->out->width ||
            fail(err, "its matrices differ in rows"));
}

static bool check_gate(const struct operands *o, struct error *err) {
    return check_choice("activation", o->op->gate.activation, ACTIVATION_COUNT, err) &&
           check_gate_and_up(o, err) && check_matrix_scales(o, 1, err);
}

static bool check_route(const struct operands *o, struct error *err) {
    const uint32_t n_experts = o->inputs[0]->width, n_used = o->op->route.n_used;
    o->out->width = 2 * n_used;
    return (n_experts <= MAX_EXPERTS && n_used >= 1 &&
            n_used <= min_size(n_experts, MAX_USED_EXPERTS)) ||
           fail(err, "it cannot use %u of %u experts", n_used, n_experts);
}

/* Its routes come from OP_ROUTE, so a back end can rely on their numbers. */
static bool check_experts(const struct operands *o, struct error *err) {
    const struct op *op = o->op;
    const uint32_t width = o->inputs[EXPERTS_X]->width, routes = op->inputs[EXPERTS_ROUTES];
    if (routes == 0 || o->segment->ops[routes - 1].kind != OP_ROUTE)
        return fail(err, "value %u holds no routes", routes);
    if (op->experts.is_fused && (op->weights[UP_MATRIX] || op->weights[UP_MATRIX + 1]))
        return fail(err, "it has too many weights");
    if (!check_choice("activation", op->experts.activation, ACTIVATION_COUNT, err) ||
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

static bool check_rope(const struct operands *o, struct error *err) {
    const uint32_t index = o->op->rope.index;
    if (index >= o->segment->n_ropes)
        return fail(err, "there is no rope %u", index);
    const struct rope *rope = &o->segment->ropes[index];
    if (o->op->rope.follows_length &&
        (index + 1 == o->segment->n_ropes || rope[1].pairing != rope->pairing ||
         rope[1].head_size != rope->head_size || rope[1].n_pairs != rope->n_pairs ||
         rope[1].magnitude != rope->magnitude))
        return fail(err, "rope %u has no like one after it for long sequences", index);
    if (o->out->width % rope->head_size != 0)
        return fail(err, "its width of %u is not whole heads", o->out->width);
    return check_unpicked(o, err);
}

static bool check_attention(const struct operands *o, struct error *err) {
    const uint32_t key_width = o->state->n_heads * o->state->key_size;
    const uint32_t value_width = o->state->n_heads * o->state->value_size;
    if (o->inputs[ATTENTION_KEYS]->width != key_width ||
        o->inputs[ATTENTION_VALUES]->width != value_width)
        return fail(err, "its keys and values must be %u and %u wide", key_width, value_width);
    if (o->out->width % key_width != 0 || o->out->width / key_width > MAX_SHARING_HEADS)
        return fail(err, "each KV head must serve the same number of query heads, at most %d",
                    MAX_SHARING_HEADS);
    const uint32_t n_heads = o->out->width / o->state->key_size;
    if (o->weights[0] && !is_vector(o->weights[0], n_heads))
        return fail(err, "its sinks must be a vector with one for each head");
    if (n_heads > MAX_WIDTH / o->state->value_size)
        return fail(err, "it cannot give %u heads of %u", n_heads, o->state->value_size);
    o->out->width = n_heads * o->state->value_size;
    return check_scale(o->op->attention.scale, err);
}

static bool check_add(const struct operands *o, struct error *err) {
    return o->inputs[1]->width == o->out->width || fail(err, "its inputs differ in width");
}

static bool check_pick(const struct operands *o, struct error *err) {
    o->out->is_picked = true;
    return check_unpicked(o, err);
}

static bool check_pad(const struct operands *o, struct error *err) {
    const struct weight_shape *matrix = o->weights[0];
    const uint64_t end = (uint64_t)o->op->pad.n_before + o->inputs[0]->width;
    if (!matrix || matrix->kind != WEIGHT_MATRIX || matrix->n_cols < end)
        return fail(err, "it needs a matrix of at least %" PRIu64 " columns", end);
    o->out->width = matrix->n_cols;
    return true;
}

static bool check_cap(const struct operands *o, struct error *err) {
    return check_scale(o->op->cap.limit, err);
}

static bool check_slice(const struct operands *o, struct error *err) {
    const uint32_t period = o->op->slice.period, count = o->op->slice.count;
    if (count == 0 || (uint64_t)o->op->slice.first + count > period || o->out->width % period != 0)
        return fail(err, "it cannot take %u columns from %u on, in every %u of %u", count,
                    o->op->slice.first, period, o->out->width);
    o->out->width = o->out->width / period * count;
    return true;
}

static bool check_modulate(const struct operands *o, struct error *err) {
    const uint32_t width = o->inputs[MODULATE_GATE]->width;
    return check_choice("function", o->op->modulate.function, MODULATE_SILU + 1, err) &&
           (width == o->out->width || width == 1 ||
            fail(err, "its gate must be 1 or %u wide", o->out->width));
}

static bool check_convolve(const struct operands *o, struct error *err) {
    const struct state_shape *state = o->state;
    if (state->n_heads != 1 || state->key_size >= MAX_TAPS || state->value_size != o->out->width)
        return fail(err, "its state must be under %d rows of %u", MAX_TAPS, o->out->width);
    return is_vector(o->weights[0], (uint64_t)(state->key_size + 1) * o->out->width) ||
           fail(err, "it needs a vector with a factor for each of %u taps and %u columns",
                state->key_size + 1, o->out->width);
}

static bool check_delta_net(const struct operands *o, struct error *err) {
    const struct state_shape *state = o->state;
    const uint32_t key_width = o->inputs[DELTA_KEYS]->width, n_heads = state->n_heads;
    if (o->inputs[DELTA_QUERIES]->width != key_width || key_width % state->key_size != 0 ||
        n_heads % (key_width / state->key_size) != 0)
        return fail(err, "its queries and keys must be heads of %u, whose number divides %u",
                    state->key_size, n_heads);
    o->out->width = n_heads * state->value_size;
    if (o->inputs[DELTA_VALUES]->width != o->out->width)
        return fail(err, "its values must be %u wide", o->out->width);
    return (o->inputs[DELTA_BETAS]->width == n_heads && o->inputs[DELTA_ALPHAS]->width == n_heads &&
            is_vector(o->weights[DELTA_RATES], n_heads) &&
            is_vector(o->weights[DELTA_BIASES], n_heads)) ||
           fail(err, "it needs a beta, an alpha, a rate and a bias for each of %u heads", n_heads);
}

static void cost_weights(const struct operands *o, struct op_cost *cost) {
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
    cost->n_experts = o->inputs[0]->width;
    cost->n_used_experts = o->op->route.n_used;
}

/* Once for the scores, and once for the values. */
static void cost_attention(const struct operands *o, struct op_cost *cost) {
    cost_weights(o, cost);
    const uint32_t n_heads = o->inputs[ATTENTION_QUERIES]->width / o->state->key_size;
    cost->multiplies_per_position += (double)n_heads * (o->state->key_size + o->state->value_size);
    cost->window = o->op->attention.window;
}

/* Each element is recalled, decayed, updated and read. */
static void cost_delta_net(const struct operands *o, struct op_cost *cost) {
    cost_weights(o, cost);
    cost->state_multiplies += 4.0 * o->inputs[DELTA_VALUES]->width * o->state->key_size;
}

#define WORDS(parameters) (sizeof((struct op *)NULL)->parameters / sizeof(uint32_t))
enum { PAGES = 1 << STATE_PAGED | 1 << STATE_RING, SLOTS = 1 << STATE_RECURRENT };

static const struct {
    const char *name;
    uint32_t n_inputs, max_weights;
    uint32_t n_words;     /* of its parameters */
    unsigned state_kinds; /* bit i: it takes a state of kind i */
    bool (*check)(const struct operands *operands, struct error *err);   /* optional */
    void (*cost)(const struct operands *operands, struct op_cost *cost); /* optional */
} rules[OP_KIND_COUNT] = {
    [OP_NORM] = {"norm", 1, 1, WORDS(norm), 0, check_norm, cost_weights},
    [OP_MATMUL] = {"matmul", 1, 2, WORDS(matmul), 0, check_matmul, cost_weights},
    [OP_GATE] = {"gate", 1, 4, WORDS(gate), 0, check_gate, cost_weights},
    [OP_ROPE] = {"rope", 1, 0, WORDS(rope), 0, check_rope, NULL},
    [OP_ATTENTION] = {"attention", 3, 1, WORDS(attention), PAGES, check_attention, cost_attention},
    [OP_ADD] = {"add", 2, 0, 0, 0, check_add, NULL},
    [OP_PICK] = {"pick", 1, 0, 0, 0, check_pick, NULL},
    [OP_REDUCE] = {"reduce", 1, 0, WORDS(reduce), 0, NULL, NULL},
    [OP_PAD] = {"pad", 1, 1, WORDS(pad), 0, check_pad, NULL},
    [OP_EXPERTS] = {"experts", 2, 6, WORDS(experts), 0, check_experts, cost_experts},
    [OP_CAP] = {"cap", 1, 0, WORDS(cap), 0, check_cap, NULL},
    [OP_ROUTE] = {"route", 1, 0, WORDS(route), 0, check_route, cost_route},
    [OP_SLICE] = {"slice", 1, 0, WORDS(slice), 0, check_slice, NULL},
    [OP_MODULATE] = {"modulate", 2, 0, WORDS(modulate), 0, check_modulate, NULL},
    [OP_CONVOLVE] = {"convolve", 1, 1, 0, SLOTS, check_convolve, cost_weights},
    [OP_DELTA_NET] = {"delta net", 5, 2, WORDS(delta_net), SLOTS, check_delta_net, cost_delta_net},
};

uint32_t operation_n_inputs(const struct op *op) {
    return rules[op->kind].n_inputs;
}

uint32_t operation_n_words(uint32_t kind) {
    return kind < OP_KIND_COUNT ? rules[kind].n_words : MAX_OP_WORDS;
}

uint64_t operation_features(const struct op *op, const struct state_shape *state) {
    const bool is_fused = op->kind == OP_EXPERTS && op->experts.is_fused;
    uint64_t features = FEATURE(op->kind) | (is_fused ? FEATURE(FEATURE_FUSED_EXPERTS) : 0);
    for (size_t i = FIRST_SCALE; i < MAX_OP_WEIGHTS; i++)
        features |= op->weights[i] != HANDLE_NONE ? FEATURE(FEATURE_SCALES) : 0;
    return features | (state && state_has_nibbles(state) ? FEATURE(FEATURE_Q4_0_CACHE) : 0) |
           (state && state_is_mixed(state) ? FEATURE(FEATURE_MIXED_CACHE) : 0);
}

const char *feature_name(uint32_t feature) {
    static const char *const names[FEATURE_COUNT] = {
        [FEATURE_FUSED_EXPERTS] = "fused experts",
        [FEATURE_SCALES] = "scaled matmul",
        [FEATURE_Q4_0_CACHE] = "attention with a q4_0 cache",
        [FEATURE_MIXED_CACHE] = "attention with keys and values of different types",
    };
    return feature < OP_KIND_COUNT ? rules[feature].name : names[feature];
}

/* What is unknown stays NULL. */
static struct operands find_operands(const struct segment *segment, uint32_t index,
                                     const struct shape_source *shapes,
                                     const struct value_layout *values) {
    const struct op *op = &segment->ops[index];
    struct operands o = {
        .segment = segment, .op = op, .state = shapes->state(shapes->context, op->state)};
    for (size_t i = 0; i < MAX_OP_INPUTS; i++)
        o.inputs[i] = op->inputs[i] <= index ? &values[op->inputs[i]] : NULL;
    for (size_t i = 0; i < MAX_OP_WEIGHTS; i++)
        o.weights[i] = shapes->weight(shapes->context, op->weights[i]);
    return o;
}

static bool check_state(const struct operands *o, struct error *err) {
    const unsigned kinds = rules[o->op->kind].state_kinds;
    if (!kinds)
        return o->op->state == HANDLE_NONE || fail(err, "it takes no state");
    if (!o->state || !(kinds >> o->state->kind & 1))
        return fail(err, "there is no state %u of a kind that it takes", o->op->state);
    const uint32_t n_blocks = limits_blocks(&o->segment->limits, o->state->kind);
    if (n_blocks == 0 || o->state->n_blocks < n_blocks)
        return fail(err, "its state has %u blocks, not %u", o->state->n_blocks, n_blocks);
    return check_unpicked(o, err);
}

static bool takes_weight(const struct op *op, size_t place) {
    if (place < FIRST_SCALE)
        return place < rules[op->kind].max_weights;
    const bool is_product = op->kind == OP_MATMUL || op->kind == OP_GATE || op->kind == OP_EXPERTS;
    return is_product && op->weights[2 * (place - FIRST_SCALE)] != HANDLE_NONE;
}

static bool check_operands(const struct operands *o, struct error *err) {
    const struct op *op = o->op;
    for (size_t i = 0; i < MAX_OP_INPUTS; i++) {
        const bool is_used = i < operation_n_inputs(op);
        if (!o->inputs[i] || (!is_used && op->inputs[i] != 0))
            return fail(err, "it cannot read value %u", op->inputs[i]);
        if (is_used && o->inputs[i]->is_picked != o->inputs[0]->is_picked)
            return fail(err, "its inputs differ in rows");
    }
    for (size_t i = 0; i < MAX_OP_WEIGHTS; i++) {
        if (op->weights[i] != HANDLE_NONE && !takes_weight(op, i))
            return fail(err, "it has too many weights");
        if (op->weights[i] != HANDLE_NONE && !o->weights[i])
            return fail(err, "weight %u is unknown or not fully written", op->weights[i]);
    }
    *o->out = (struct value_layout){.width = o->inputs[0]->width,
                                    .is_picked = o->inputs[0]->is_picked,
                                    .last_use = (uint32_t)(op - o->segment->ops)};
    return check_state(o, err);
}

bool operation_check(const struct segment *segment, uint32_t index,
                     const struct shape_source *shapes, struct value_layout *values,
                     struct error *err) {
    const uint32_t kind = segment->ops[index].kind;
    if (kind >= OP_KIND_COUNT)
        return fail(err, "operation %u is of the unknown kind %u", index, kind);
    struct operands operands = find_operands(segment, index, shapes, values);
    operands.out = &values[index + 1];
    return (check_operands(&operands, err) &&
            (!rules[kind].check || rules[kind].check(&operands, err))) ||
           fail_within(err, "operation %u (%s)", index, rules[kind].name);
}

void operation_add_cost(const struct segment *segment, uint32_t index,
                        const struct shape_source *shapes, const struct value_layout *values,
                        struct op_cost *cost) {
    const struct operands operands = find_operands(segment, index, shapes, values);
    cost->features |= operation_features(operands.op, operands.state);
    if (operands.state)
        cost->block_bytes[operands.state->kind] += state_block_bytes(operands.state);
    if (rules[operands.op->kind].cost)
        rules[operands.op->kind].cost(&operands, cost);
}
