/* The rules of the operations that make each row by itself, without a matrix. */
#include "engine/graph/rules.h"

static bool check_norm(const struct operands *o, struct error *err) {
    const struct weight_shape *weight = o->weights[0];
    if (!weight || weight->kind != WEIGHT_VECTOR || o->out->width % weight->n_cols != 0)
        return fail(err, "it needs a vector whose length divides %u", o->out->width);
    return check_epsilon(o->op->norm.epsilon, err);
}

static bool check_group_norm(const struct operands *o, struct error *err) {
    const uint32_t size = o->op->group_norm.size;
    if (!check_runs_of(o, size, err))
        return false;
    for (size_t i = 0; i < 2; i++)
        if (o->weights[i] && !is_vector(o->weights[i], size) &&
            !is_vector(o->weights[i], o->out->width))
            return fail(err, "its vectors must be of length %u or %u", size, o->out->width);
    return check_epsilon(o->op->group_norm.epsilon, err);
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

static bool check_part_rope(const struct operands *o, struct error *err) {
    const struct part_rope *part = &o->op->part_rope;
    if (part->index >= o->segment->n_ropes)
        return fail(err, "there is no rope %u", part->index);
    const uint32_t n_turned = 2 * o->segment->ropes[part->index].n_pairs;
    if ((uint64_t)part->first + n_turned > part->head_size || part->block == 0)
        return fail(err, "it cannot turn %u values from %u on, in heads of %u and blocks of %u",
                    n_turned, part->first, part->head_size, part->block);
    return check_runs_of(o, part->head_size, err) && check_unpicked(o, err);
}

static bool check_add(const struct operands *o, struct error *err) {
    return o->inputs[1]->width == o->out->width || fail(err, "its inputs differ in width");
}

static bool check_pick(const struct operands *o, struct error *err) {
    o->out->is_picked = true;
    return check_unpicked(o, err);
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

static bool check_scaling(const struct operands *o, struct error *err) {
    const struct weight_shape *weight = o->weights[0];
    return check_scale(o->op->scale.factor, err) &&
           (!weight || is_vector(weight, 1) || is_vector(weight, o->out->width) ||
            fail(err, "its vector must be of length 1 or %u", o->out->width));
}

static bool check_temperature(const struct operands *o, struct error *err) {
    return check_scale(o->op->temperature.slope, err) && check_unpicked(o, err) &&
           (o->op->temperature.period > 0 || fail(err, "its period is 0"));
}

static bool check_activate(const struct operands *o, struct error *err) {
    const struct activating *a = &o->op->activate;
    return check_choice("function", a->function, FUNCTION_COUNT, err) &&
           check_scale(a->scale, err) && check_scale(a->gain, err) &&
           check_epsilon(a->offset, err) && check_input_width(o, 1, o->out->width, err);
}

static bool check_dot(const struct operands *o, struct error *err) {
    if (!check_add(o, err) || !check_runs_of(o, o->op->dot.size, err))
        return false;
    o->out->width /= o->op->dot.size;
    return true;
}

static bool check_join(const struct operands *o, struct error *err) {
    (void)err;
    o->out->width += o->inputs[1]->width;
    return true;
}

const struct op_rule row_rules[OP_KIND_COUNT] = {
    [OP_NORM] = {"norm", 1, 1, WORDS(norm), .check = check_norm, .cost = cost_weights},
    [OP_GROUP_NORM] = {"group norm", 1, 2, WORDS(group_norm), .check = check_group_norm,
                       .cost = cost_weights},
    [OP_ROPE] = {"rope", 1, 0, WORDS(rope), .check = check_rope},
    [OP_PART_ROPE] = {"part rope", 1, 0, WORDS(part_rope), .check = check_part_rope},
    [OP_ADD] = {"add", 2, .check = check_add},
    [OP_PICK] = {"pick", 1, .check = check_pick},
    [OP_REDUCE] = {"reduce", 1, .n_words = WORDS(reduce)},
    [OP_CAP] = {"cap", 1, 0, WORDS(cap), .check = check_cap},
    [OP_SLICE] = {"slice", 1, 0, WORDS(slice), .check = check_slice},
    [OP_MODULATE] = {"modulate", 2, 0, WORDS(modulate), .check = check_modulate},
    [OP_SCALE] = {"scale", 1, 1, WORDS(scale), .check = check_scaling, .cost = cost_weights},
    [OP_TEMPERATURE] = {"temperature", 1, 0, WORDS(temperature), .check = check_temperature},
    [OP_ACTIVATE] = {"activate", 2, 0, WORDS(activate), .check = check_activate,
                     .n_optional_inputs = 1},
    [OP_DOT] = {"dot", 2, 0, WORDS(dot), .check = check_dot},
    [OP_JOIN] = {"join", 2, .check = check_join},
};
