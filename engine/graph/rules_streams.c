/* The rules of the operations that mix residual streams. */
#include "engine/graph/rules.h"
#include "kernels/streams.h"

static bool check_count(const struct operands *o, struct error *err) {
    const uint32_t n = o->op->streams.n_streams;
    return (n >= 1 && n <= MAX_STREAMS) ||
           fail(err, "it has %u streams, but must have from 1 to %d", n, MAX_STREAMS);
}

static bool check_stream_weights(const struct operands *o, struct error *err) {
    const uint32_t n = o->op->streams.n_streams, width = o->out->width;
    if (!check_count(o, err) || !check_epsilon(o->op->streams.epsilon, err))
        return false;
    if (o->op->streams.n_iterations > MAX_SINKHORN_ITERATIONS)
        return fail(err, "it takes at most %d iterations", MAX_SINKHORN_ITERATIONS);
    if (width != n && width != n * (2 + n))
        return fail(err, "its input must be %u or %u wide", n, n * (2 + n));
    return (is_vector(o->weights[0], width == n ? 1 : 3) && is_vector(o->weights[1], width)) ||
           fail(err, "it needs a scale for each part, and a base for each number");
}

static bool check_collapse(const struct operands *o, struct error *err) {
    const uint32_t n = o->op->streams.n_streams;
    if (!check_count(o, err) || !check_runs_of(o, n, err))
        return false;
    o->out->width /= n;
    return check_input_width(o, 1, n, err);
}

static bool check_expand(const struct operands *o, struct error *err) {
    const uint32_t n = o->op->streams.n_streams, n_weights = o->inputs[EXPAND_WEIGHTS]->width;
    if (!check_count(o, err))
        return false;
    if (n_weights != n && !(o->op->inputs[EXPAND_STREAMS] && n_weights == n * (1 + n)))
        return fail(err, "it cannot weight %u streams with %u numbers", n, n_weights);
    o->out->width *= n;
    return check_input_width(o, EXPAND_STREAMS, o->out->width, err);
}

const struct op_rule stream_rules[OP_KIND_COUNT] = {
    [OP_STREAM_WEIGHTS] = {"stream weights", 1, 2, WORDS(streams), .check = check_stream_weights,
                           .cost = cost_weights},
    [OP_COLLAPSE] = {"collapse", 2, 0, WORDS(streams), .check = check_collapse,
                     .n_optional_inputs = 1},
    [OP_EXPAND] = {"expand", 3, 0, WORDS(streams), .check = check_expand, .n_optional_inputs = 1},
};
