#include "engine/graph/layout.h"

#include <math.h>
#include <stdlib.h>

#include "engine/graph/operations.h"
#include "kernels/numbers.h"

enum {
    BYTES_PER_OP = 256, /* the operation, its value's layout, its bindings */
    BYTES_PER_SEGMENT = 1 << 16,
    MAX_FREQUENCY = 32, /* times any position, the angle stays below 2^30 */
};

static bool check_range(const char *what, uint32_t value, uint32_t most, struct error *err) {
    return (value >= 1 && value <= most) ||
           fail(err, "%s must be from 1 to %u, not %u", what, most, value);
}

static bool check_rope(const struct rope *rope, struct error *err) {
    if (!check_range("a rope's head size", rope->head_size, MAX_HEAD_SIZE, err) ||
        !check_range("a rope's pairs", rope->n_pairs, rope->head_size / 2, err))
        return false;
    if (rope->pairing != ROPE_ADJACENT && rope->pairing != ROPE_HALVES)
        return fail(err, "there is no rope pairing %u", rope->pairing);
    for (uint32_t i = 0; i < rope->n_pairs; i++)
        if (!(fabsf(rope->frequencies[i]) <= MAX_FREQUENCY))
            return fail(err, "a rope frequency of %g is out of range", rope->frequencies[i]);
    return isfinite(rope->magnitude) || fail(err, "a rope's magnitude is %g", rope->magnitude);
}

static bool check_header(const struct segment *segment, struct error *err) {
    const struct segment_limits *limits = &segment->limits;
    if (!check_range("a step's rows", limits->n_rows, MAX_STEP_ROWS, err) ||
        !check_range("a step's outputs", limits->n_outputs, limits->n_rows, err) ||
        !check_range("the sequences", limits->n_sequences, MAX_SEQUENCES, err) ||
        !check_range("the pages", limits->n_pages, MAX_PAGES, err) ||
        !check_range("the input's width", segment->input_width, MAX_WIDTH, err) ||
        !check_range("the operations", segment->n_ops, MAX_OPS, err))
        return false;
    if (limits->n_ring_pages > MAX_PAGES / limits->n_sequences)
        return fail(err, "a ring cannot have %u pages", limits->n_ring_pages);
    if (limits->n_slots > MAX_SLOTS)
        return fail(err, "a segment has at most %d slots, not %u", MAX_SLOTS, limits->n_slots);
    if (segment->n_ropes > MAX_ROPES)
        return fail(err, "a segment has at most %d ropes, not %u", MAX_ROPES, segment->n_ropes);
    if (segment->first_token > MAX_WIDTH)
        return fail(err, "the first token cannot be %u", segment->first_token);
    for (uint32_t i = 0; i < segment->n_ropes; i++)
        if (!check_rope(&segment->ropes[i], err))
            return false;
    return true;
}

static size_t value_floats(const struct segment *segment, const struct value_layout *value) {
    return arena_value_floats(value, layout_max_rows(segment, value));
}

static void allow_for_experts(struct layout *layout, const struct segment *segment,
                              const struct op *op, const struct shape_source *shapes) {
    const struct value_layout *x = &layout->values[op->inputs[0]];
    const size_t n_routes =
        layout_max_rows(segment, x) * (layout->values[op->inputs[EXPERTS_ROUTES]].width / 2);
    const size_t hidden_width = shapes->weight(shapes->context, op->weights[DOWN_MATRIX])->n_cols;
    layout->max_routes = max_size(layout->max_routes, n_routes);
    layout->max_routed_floats =
        max_size(layout->max_routed_floats, n_routes * max_size(x->width, hidden_width));
}

static bool find_shapes(struct layout *layout, const struct segment *segment,
                        const struct shape_source *shapes, struct error *err) {
    struct value_layout *values = layout->values;
    values[0] = (struct value_layout){.width = segment->input_width,
                                      .is_picked = segment->input_is_picked,
                                      .last_use = 0,
                                      .offset = 0};
    for (uint32_t i = 0; i < segment->n_ops; i++) {
        const struct op *op = &segment->ops[i];
        if (!operation_check(segment, i, shapes, values, err))
            return false;
        for (uint32_t j = 0; j < operation_n_inputs(op); j++)
            if (operation_reads(op, j))
                values[op->inputs[j]].last_use = i;
        if (op->kind == OP_MATMUL || op->kind == OP_GROUPED_MATMUL || op->kind == OP_GATE)
            layout->max_product_input_floats = max_size(
                layout->max_product_input_floats, value_floats(segment, &values[op->inputs[0]]));
        if (op->kind == OP_EXPERTS)
            allow_for_experts(layout, segment, op, shapes);
        if (op->kind == OP_REDUCE)
            layout->max_sum_floats =
                max_size(layout->max_sum_floats, value_floats(segment, &values[i + 1]));
    }
    return true;
}

static bool check_outputs(const struct layout *layout, const struct segment *segment,
                          struct error *err) {
    uint32_t last = 0;
    for (size_t port = 0; port < PORT_COUNT; port++)
        last = (uint32_t)max_size(last, segment->outputs[port]);
    if (last != segment->n_ops)
        return fail(err, "its last output must be value %u, not %u", segment->n_ops, last);
    for (size_t port = 0; port < PORT_COUNT; port++)
        if (segment->outputs[port])
            layout->values[segment->outputs[port]].last_use = segment->n_ops;
    const uint32_t logits = segment->outputs[PORT_LOGITS];
    return !logits || layout->values[logits].is_picked ||
           fail(err, "logits must come from picked rows");
}

/* A step stops at the tap and goes on from there, as it does at a sum. */
static bool allow_for_tap(struct layout *layout, const struct segment *segment, struct error *err) {
    const uint32_t tap = segment->outputs[PORT_TAP];
    if (!tap)
        return true;
    size_t n_after = 0;
    for (uint32_t i = tap; i < segment->n_ops; i++) {
        const struct op *op = &segment->ops[i];
        for (uint32_t j = 0; j < operation_n_inputs(op); j++)
            if ((operation_reads(op, j) && op->inputs[j] < tap) || op->kind == OP_REDUCE ||
                op->state != HANDLE_NONE)
                return fail(err, "operation %u follows the tap, and needs more than that", i);
        n_after = max_size(n_after, value_floats(segment, &layout->values[i + 1]));
    }
    if (segment->outputs[PORT_LOGITS])
        n_after = max_size(n_after, segment->limits.n_outputs *
                                        layout_output_floats(layout_n_logits(layout, segment)));
    layout->max_tapped_floats = value_floats(segment, &layout->values[tap]) + n_after;
    return true;
}

/* Besides the arena: rounded copies of a product's input, a sum, each row's place and turns, the
 * page tables, the experts' routes and rows, and the outputs with their requests and the tap. */
static uint64_t count_work_bytes(const struct layout *layout, const struct segment *segment) {
    const struct segment_limits *limits = &segment->limits;
    uint64_t n_words = layout->arena_floats + layout->max_product_input_floats +
                       layout->max_sum_floats + layout->max_tapped_floats;
    if (segment->allows_prompt_kernels) /* a copy in 16 bits, with each row padded to a block */
        n_words += layout->max_product_input_floats / 2 + (uint64_t)limits->n_rows * 128;
    n_words += (uint64_t)limits->n_rows * (20 + segment->n_ropes * MAX_HEAD_SIZE);
    n_words += (uint64_t)limits->n_sequences * (2 + limits->n_pages);
    n_words += 8 * layout->max_routes + 3 * layout->max_routed_floats;
    if (segment->outputs[PORT_LOGITS])
        n_words += limits->n_outputs * (layout_output_floats(layout_n_logits(layout, segment)) +
                                        STEP_MAX_TOP_K + STEP_MAX_NAMED_IDS);
    return 4 * n_words + (uint64_t)segment->n_ops * BYTES_PER_OP + BYTES_PER_SEGMENT;
}

bool layout_init(struct layout *layout, const struct segment *segment,
                 const struct shape_source *shapes, struct error *err) {
    *layout = (struct layout){0};
    if (!check_header(segment, err))
        return false;
    layout->values = calloc(segment->n_ops + 1, sizeof *layout->values);
    if (!layout->values)
        return fail_no_memory(err);
    if (!find_shapes(layout, segment, shapes, err) || !check_outputs(layout, segment, err) ||
        !allow_for_tap(layout, segment, err) ||
        !arena_place(layout->values, segment, MAX_STEP_ROWS, 0, &layout->arena_floats, err)) {
        layout_clear(layout);
        return false;
    }
    layout->work_bytes = count_work_bytes(layout, segment);
    return true;
}

void layout_clear(struct layout *layout) {
    free(layout->values);
    *layout = (struct layout){0};
}
