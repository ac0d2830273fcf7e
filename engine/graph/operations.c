#include "engine/graph/operations.h"

#include <inttypes.h>
#include <math.h>

#include "kernels/activation.h"
#include "kernels/numbers.h"

struct operands {
    const struct segment *segment;
    const struct op *op;
    const struct value_layout *inputs[3];
    const struct weight_shape *weights[MAX_OP_WEIGHTS]; /* NULL where the operation names none */
    const struct cache_shape *cache;
    struct value_layout *out; /* starts with the shape of the first input */
};

static bool check_norm(const struct operands *o, struct error *err) {
    const struct weight_shape *weight = o->weights[0];
    if (!weight || weight->kind != WEIGHT_VECTOR || o->out->width % weight->n_cols != 0)
        return fail(err, "it needs a vector whose length divides %u", o->out->width);
    return (isfinite(o->op->scalar) && o->op->scalar >= 0) ||
           fail(err, "its epsilon is %g", o->op->scalar);
}

/* It takes the output's width as its input's, and leaves its own there. */
static bool check_projection(const struct operands *o, size_t first, struct error *err) {
    const struct weight_shape *matrix = o->weights[first], *bias = o->weights[first + 1];
    if (!matrix || matrix->kind != WEIGHT_MATRIX || matrix->n_cols != o->out->width)
        return fail(err, "it needs a matrix of %u columns", o->out->width);
    if (bias && (bias->kind != WEIGHT_VECTOR || bias->n_cols != matrix->n_rows))
        return fail(err, "its bias must be a vector of length %u", matrix->n_rows);
    o->out->width = matrix->n_rows;
    return true;
}

static bool check_matmul(const struct operands *o, struct error *err) {
    return check_projection(o, 0, err);
}

static bool check_gate(const struct operands *o, struct error *err) {
    if (!check_projection(o, 0, err))
        return false;
    o->out->width = o->inputs[0]->width;
    return check_projection(o, 2, err) &&
           (o->weights[0]->n_rows == o->out->width || fail(err, "its matrices differ in rows"));
}

static bool check_experts(const struct operands *o, struct error *err) {
    const uint32_t width = o->inputs[0]->width, n_experts = o->inputs[1]->width;
    if (!check_gate(o, err))
        return false;
    const uint32_t n_stacked_rows = o->out->width;
    o->out->width = o->weights[4] ? o->weights[4]->n_cols : 1;
    const uint32_t hidden_width = o->out->width, n_held = n_stacked_rows / hidden_width;
    if (!check_projection(o, 4, err))
        return false;
    if (n_stacked_rows % hidden_width || o->out->width != (uint64_t)n_held * width ||
        (width | hidden_width) % WEIGHT_ROW_ALIGNMENT)
        return fail(err, "its matrices must stack the same experts, in whole groups of %d rows",
                    WEIGHT_ROW_ALIGNMENT);
    o->out->width = width;
    if (n_experts > MAX_EXPERTS || (uint64_t)o->op->resource + n_held > n_experts)
        return fail(err, "it cannot hold %u of %u experts, from number %u on", n_held, n_experts,
                    o->op->resource);
    return (o->op->count >= 1 && o->op->count <= min_size(n_experts, MAX_USED_EXPERTS)) ||
           fail(err, "it cannot use %u of %u experts", o->op->count, n_experts);
}

static bool check_scale(const struct operands *o, struct error *err) {
    return (isfinite(o->op->scalar) && o->op->scalar > 0) ||
           fail(err, "its scale is %g", o->op->scalar);
}

static bool check_unpicked(const struct operands *o, struct error *err) {
    return !o->inputs[0]->is_picked || fail(err, "it needs all of the step's rows");
}

static bool check_rope(const struct operands *o, struct error *err) {
    if (o->op->resource >= o->segment->n_ropes)
        return fail(err, "there is no rope %u", o->op->resource);
    const struct rope *rope = &o->segment->ropes[o->op->resource];
    if (o->op->variant == ROPE_BY_LENGTH &&
        (o->op->resource + 1 == o->segment->n_ropes || rope[1].pairing != rope->pairing ||
         rope[1].head_size != rope->head_size || rope[1].n_pairs != rope->n_pairs ||
         rope[1].magnitude != rope->magnitude))
        return fail(err, "rope %u has no like one after it for long sequences", o->op->resource);
    if (o->out->width % rope->head_size != 0)
        return fail(err, "its width of %u is not whole heads", o->out->width);
    return check_unpicked(o, err);
}

static bool check_attention(const struct operands *o, struct error *err) {
    if (!o->cache)
        return fail(err, "there is no cache %u", o->op->resource);
    const struct segment_limits *limits = &o->segment->limits;
    const uint32_t n_pages = o->op->variant == ATTENTION_RING
                                 ? limits->n_sequences * limits->n_ring_pages
                                 : limits->n_pages;
    if (n_pages == 0 || o->cache->n_pages < n_pages)
        return fail(err, "its cache has %u pages, not %u", o->cache->n_pages, n_pages);
    const uint32_t kv_width = o->cache->n_kv_heads * o->cache->head_size;
    if (o->inputs[1]->width != kv_width || o->inputs[2]->width != kv_width)
        return fail(err, "its keys and values must be %u wide", kv_width);
    if (o->out->width % kv_width != 0 || o->out->width / kv_width > MAX_SHARING_HEADS)
        return fail(err, "each KV head must serve the same number of query heads, at most %d",
                    MAX_SHARING_HEADS);
    const struct weight_shape *sinks = o->weights[0];
    if (sinks &&
        (sinks->kind != WEIGHT_VECTOR || sinks->n_cols != o->out->width / o->cache->head_size))
        return fail(err, "its sinks must be a vector with one for each head");
    return check_scale(o, err) && check_unpicked(o, err);
}

static bool check_add(const struct operands *o, struct error *err) {
    return o->inputs[1]->width == o->out->width || fail(err, "its inputs differ in width");
}

static bool check_pick(const struct operands *o, struct error *err) {
    o->out->is_picked = true;
    return check_unpicked(o, err);
}

static bool check_reduce(const struct operands *o, struct error *err) {
    return o->op->resource <= (REDUCE_SILENT | REDUCE_NARROW) ||
           fail(err, "it has unknown flags in %u", o->op->resource);
}

static bool check_pad(const struct operands *o, struct error *err) {
    const struct weight_shape *matrix = o->weights[0];
    const uint64_t end = (uint64_t)o->op->resource + o->inputs[0]->width;
    if (!matrix || matrix->kind != WEIGHT_MATRIX || matrix->n_cols < end)
        return fail(err, "it needs a matrix of at least %" PRIu64 " columns", end);
    o->out->width = matrix->n_cols;
    return true;
}

static const struct {
    const char *name;
    uint32_t n_inputs, max_weights, n_variants;
    bool (*check)(const struct operands *operands, struct error *err);
} rules[OP_KIND_COUNT] = {
    [OP_NORM] = {"norm", 1, 1, 1, check_norm},
    [OP_MATMUL] = {"matmul", 1, 2, 2, check_matmul},
    [OP_GATE] = {"gate", 1, 4, ACTIVATION_COUNT, check_gate},
    [OP_ROPE] = {"rope", 1, 0, 2, check_rope},
    [OP_ATTENTION] = {"attention", 3, 1, 2, check_attention},
    [OP_ADD] = {"add", 2, 0, 1, check_add},
    [OP_PICK] = {"pick", 1, 0, 1, check_pick},
    [OP_REDUCE] = {"reduce", 1, 0, 1, check_reduce},
    [OP_PAD] = {"pad", 1, 1, 1, check_pad},
    [OP_EXPERTS] = {"experts", 2, 6, ACTIVATION_COUNT, check_experts},
    [OP_CAP] = {"cap", 1, 0, 1, check_scale},
};

uint32_t operation_n_inputs(const struct op *op) {
    return rules[op->kind].n_inputs;
}

static bool find_operands(struct operands *o, uint32_t index, const struct shape_source *shapes,
                          const struct value_layout *values, struct error *err) {
    const struct op *op = o->op;
    if (op->variant >= rules[op->kind].n_variants)
        return fail(err, "it has no variant %u", op->variant);
    for (size_t i = 0; i < COUNT_OF(op->inputs); i++) {
        const bool is_used = i < operation_n_inputs(op);
        if (op->inputs[i] > (is_used ? index : 0))
            return fail(err, "it cannot read value %u", op->inputs[i]);
        o->inputs[i] = &values[op->inputs[i]];
        if (is_used && o->inputs[i]->is_picked != o->inputs[0]->is_picked)
            return fail(err, "its inputs differ in rows");
    }
    for (size_t i = 0; i < COUNT_OF(op->weights); i++) {
        if (op->weights[i] == HANDLE_NONE)
            continue;
        if (i >= rules[op->kind].max_weights)
            return fail(err, "it has too many weights");
        o->weights[i] = shapes->weight(shapes->context, op->weights[i]);
        if (!o->weights[i])
            return fail(err, "weight %u is unknown or not fully written", op->weights[i]);
    }
    if (op->kind == OP_ATTENTION)
        o->cache = shapes->cache(shapes->context, op->resource);
    *o->out = (struct value_layout){o->inputs[0]->width, o->inputs[0]->is_picked, index, 0};
    return true;
}

bool operation_check(const struct segment *segment, uint32_t index,
                     const struct shape_source *shapes, struct value_layout *values,
                     struct error *err) {
    const struct op *op = &segment->ops[index];
    if (op->kind >= OP_KIND_COUNT)
        return fail(err, "operation %u is of the unknown kind %u", index, op->kind);
    struct operands operands = {.segment = segment, .op = op, .out = &values[index + 1]};
    if (!find_operands(&operands, index, shapes, values, err) ||
        !rules[op->kind].check(&operands, err))
        return fail_within(err, "operation %u (%s)", index, rules[op->kind].name);
    return true;
}
