/* What the files with the operations' rules share. Each has the rows of some kinds. */
#pragma once

#include <math.h>

#include "engine/graph/operations.h"

struct operands {
    const struct segment *segment;
    const struct shape_source *shapes;
    const struct op *op;
    const struct value_layout *inputs[MAX_OP_INPUTS];
    const struct weight_shape *weights[MAX_OP_WEIGHTS]; /* NULL where the operation names none */
    const struct state_shape *state;                    /* likewise */
    struct value_layout *out; /* starts with the shape of the first input */
};

struct op_rule {
    const char *name; /* NULL in the tables of the other files */
    uint32_t n_inputs, max_weights;
    uint32_t n_words;     /* of its parameters */
    unsigned state_kinds; /* bit i: it takes a state of kind i */
    bool (*check)(const struct operands *operands, struct error *err);   /* optional */
    void (*cost)(const struct operands *operands, struct op_cost *cost); /* optional */
    uint64_t (*features)(const struct op *op); /* optional: what it needs besides its kind */
    uint32_t n_optional_inputs;                /* the last ones */
};

extern const struct op_rule attention_rules[OP_KIND_COUNT], product_rules[OP_KIND_COUNT],
    recurrent_rules[OP_KIND_COUNT], row_rules[OP_KIND_COUNT], stream_rules[OP_KIND_COUNT];

#define WORDS(parameters) (sizeof((struct op *)NULL)->parameters / sizeof(uint32_t))
enum { PAGES = 1 << STATE_PAGED | 1 << STATE_RING, SLOTS = 1 << STATE_RECURRENT };

static inline bool is_vector(const struct weight_shape *weight, uint64_t length) {
    return weight && weight->kind == WEIGHT_VECTOR && weight->n_cols == length;
}

static inline bool check_choice(const char *what, uint32_t value, uint32_t count,
                                struct error *err) {
    return value < count || fail(err, "it has no %s %u", what, value);
}

static inline bool check_scale(float scale, struct error *err) {
    return (isfinite(scale) && scale > 0) || fail(err, "its scale is %g", scale);
}

static inline bool check_unpicked(const struct operands *o, struct error *err) {
    return !o->inputs[0]->is_picked || fail(err, "it needs all of the step's rows");
}

static inline bool check_epsilon(float epsilon, struct error *err) {
    return (isfinite(epsilon) && epsilon >= 0) || fail(err, "its epsilon is %g", epsilon);
}

static inline bool check_runs_of(const struct operands *o, uint32_t size, struct error *err) {
    return (size > 0 && o->inputs[0]->width % size == 0) ||
           fail(err, "its width of %u is not whole runs of %u", o->inputs[0]->width, size);
}

/* Also if it is optional, and left out. */
static inline bool check_input_width(const struct operands *o, size_t place, uint64_t width,
                                     struct error *err) {
    return !o->op->inputs[place] || o->inputs[place]->width == width ||
           fail(err, "its input %zu must be %.0f wide", place, (double)width);
}

/* The operation that made an input, if it is of that kind. */
static inline const struct op *maker_of(const struct operands *o, size_t place, enum op_kind kind) {
    const uint32_t value = o->op->inputs[place];
    return value && o->segment->ops[value - 1].kind == kind ? &o->segment->ops[value - 1] : NULL;
}

void cost_weights(const struct operands *operands, struct op_cost *cost);
