#include "engine/graph/operations.h"

#include <assert.h>

#include "engine/graph/rules.h"

static_assert(FEATURE_COUNT < 64, "each feature has a bit");

static const struct op_rule *rule_of(uint32_t kind) {
    static const struct op_rule *const tables[] = {row_rules,       product_rules, attention_rules,
                                                   recurrent_rules, stream_rules,  NULL};
    size_t i = 0;
    while (tables[i + 1] && !tables[i][kind].name)
        i++;
    assert(tables[i][kind].name);
    return &tables[i][kind];
}

uint32_t operation_n_inputs(const struct op *op) {
    return rule_of(op->kind)->n_inputs;
}

bool operation_reads(const struct op *op, size_t place) {
    const struct op_rule *rule = rule_of(op->kind);
    return place < rule->n_inputs - rule->n_optional_inputs ||
           (place < rule->n_inputs && op->inputs[place] != 0);
}

uint32_t operation_n_words(uint32_t kind) {
    return kind < OP_KIND_COUNT ? rule_of(kind)->n_words : MAX_OP_WORDS;
}

uint64_t operation_features(const struct op *op, const struct state_shape *state) {
    const struct op_rule *rule = rule_of(op->kind);
    return FEATURE(op->kind) | (rule->features ? rule->features(op) : 0) |
           (state && state_has_nibbles(state) ? FEATURE(FEATURE_Q4_0_CACHE) : 0) |
           (state && state_is_mixed(state) ? FEATURE(FEATURE_MIXED_CACHE) : 0);
}

const char *feature_name(uint32_t feature) {
    static const char *const names[FEATURE_COUNT] = {
        [FEATURE_FUSED_EXPERTS] = "fused experts",
        [FEATURE_SCALES] = "scaled matmul",
        [FEATURE_Q4_0_CACHE] = "attention with a q4_0 cache",
        [FEATURE_MIXED_CACHE] = "attention with keys and values of different types",
        [FEATURE_AUDIENCES] = "attention that is shared or looks both ways",
        [FEATURE_LIMITS] = "clamped gate",
        [FEATURE_CHANNEL_DECAY] = "delta net with a decay for each channel",
        [FEATURE_DILATION] = "dilated convolution",
    };
    return feature < OP_KIND_COUNT ? rule_of(feature)->name : names[feature];
}

/* What is unknown stays NULL. */
static struct operands find_operands(const struct segment *segment, uint32_t index,
                                     const struct shape_source *shapes,
                                     const struct value_layout *values) {
    const struct op *op = &segment->ops[index];
    struct operands o = {.segment = segment,
                         .shapes = shapes,
                         .op = op,
                         .state = shapes->state(shapes->context, op->state)};
    for (size_t i = 0; i < MAX_OP_INPUTS; i++)
        o.inputs[i] = op->inputs[i] <= index ? &values[op->inputs[i]] : NULL;
    for (size_t i = 0; i < MAX_OP_WEIGHTS; i++)
        o.weights[i] = shapes->weight(shapes->context, op->weights[i]);
    return o;
}

static bool check_state(const struct operands *o, struct error *err) {
    const unsigned kinds = rule_of(o->op->kind)->state_kinds;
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
        return place < rule_of(op->kind)->max_weights;
    const bool is_product = op->kind == OP_MATMUL || op->kind == OP_GROUPED_MATMUL ||
                            op->kind == OP_GATE || op->kind == OP_EXPERTS;
    return is_product && op->weights[2 * (place - FIRST_SCALE)] != HANDLE_NONE;
}

static bool check_operands(const struct operands *o, struct error *err) {
    const struct op *op = o->op;
    for (size_t i = 0; i < MAX_OP_INPUTS; i++) {
        const bool is_used = operation_reads(op, i);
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
            (!rule_of(kind)->check || rule_of(kind)->check(&operands, err)) &&
            (operands.out->width <= MAX_WIDTH ||
             fail(err, "its result is over %d wide", MAX_WIDTH))) ||
           fail_within(err, "operation %u (%s)", index, rule_of(kind)->name);
}

void operation_add_cost(const struct segment *segment, uint32_t index,
                        const struct shape_source *shapes, const struct value_layout *values,
                        struct op_cost *cost) {
    const struct operands operands = find_operands(segment, index, shapes, values);
    cost->features |= operation_features(operands.op, operands.state);
    if (operands.state)
        cost->block_bytes[operands.state->kind] += state_block_bytes(operands.state);
    if (rule_of(operands.op->kind)->cost)
        rule_of(operands.op->kind)->cost(&operands, cost);
}
