#include "engine/arch/sinkhorn.h"

#include <stdio.h>

#include "engine/arch/tensors.h"
#include "kernels/streams.h"

bool sinkhorn_read_count(struct model *model, struct error *err) {
    double count = 0;
    if (!model_get_number(model, "hyper_connection.count", 2, MAX_STREAMS, &count, err))
        return false;
    model->streams.count = (uint32_t)count;
    return true;
}

bool sinkhorn_read(struct model *model, struct error *err) {
    struct stream_spec *spec = &model->streams;
    *spec = (struct stream_spec){.epsilon = -1};
    return sinkhorn_read_count(model, err) &&
           model_get_count(model, "hyper_connection.sinkhorn_iterations", MAX_SINKHORN_ITERATIONS,
                           &spec->n_iterations, err) &&
           model_get_float(model, "hyper_connection.epsilon", 0, 1, &spec->epsilon, err);
}

static struct op stream_op(const struct builder *b, enum op_kind kind, uint32_t x, uint32_t y) {
    const struct stream_spec *spec = &b->model->streams;
    return (struct op){kind,
                       {x, y},
                       .streams = {.n_streams = spec->count,
                                   .n_iterations = spec->n_iterations,
                                   .epsilon = spec->epsilon}};
}

/*  weights = squash(PREFIX_scale (PREFIX_fn rms(streams)) + PREFIX_base)  */
static uint32_t find_weights(struct builder *b, uint32_t streams, const char *prefix,
                             uint32_t count) {
    const uint32_t n = b->model->streams.count, width = n * b->model->info.width;
    char names[3][32];
    for (size_t i = 0; i < 3; i++)
        snprintf(names[i], sizeof *names, "%s_%s", prefix,
                 (const char *[]){"fn", "scale", "base"}[i]);
    const uint32_t numbers = build_matmul(b, build_group_norm(b, streams, width, NULL, 0),
                                          matrix_of(names[0], count, width));
    struct op op = stream_op(b, OP_STREAM_WEIGHTS, numbers, 0);
    op.weights[0] =
        tensors_add_vector(b, (struct vector){.name = names[1], .length = count > n ? 3 : 1});
    op.weights[1] = tensors_add_vector(b, (struct vector){.name = names[2], .length = count});
    return build_op(b, op);
}

uint32_t sinkhorn_collapse(struct builder *b, uint32_t streams, const char *prefix) {
    const uint32_t weights = prefix ? find_weights(b, streams, prefix, b->model->streams.count) : 0;
    return build_op(b, stream_op(b, OP_COLLAPSE, streams, weights));
}

/*  x = the sum of a[i] R[i]      R[j] = b[j] block(norm(x)) + the sum of C[i][j] R[i]  */
static uint32_t around(struct builder *b, uint32_t streams, enum axis axis, block_function *block) {
    const bool is_ffn = axis == AXIS_FFN;
    const uint32_t n = b->model->streams.count, count = n * (2 + n);
    b->axis = AXIS_NONE;
    const uint32_t all = find_weights(b, streams, is_ffn ? "hc_ffn" : "hc_attn", count);
    uint32_t x = build_op(
        b, stream_op(b, OP_COLLAPSE, streams, build_slice(b, all, count, (struct range){0, n})));
    uint32_t weights = build_slice(b, all, count, (struct range){n, count - n});
    const uint32_t part = block_run(b, x, is_ffn ? "ffn_norm" : "attn_norm", axis, block);
    if (!is_ffn) {
        x = build_pick(b, x);
        weights = build_pick(b, weights);
        streams = build_pick(b, streams);
    }
    struct op op = stream_op(b, OP_EXPAND, build_reduce(b, part, x), weights);
    op.inputs[EXPAND_STREAMS] = streams;
    return build_op(b, op);
}

uint32_t sinkhorn_layer(struct builder *b, uint32_t streams, enum axis axis,
                        block_function *mixer) {
    return around(b, around(b, streams, axis, mixer), AXIS_FFN, block_ffn);
}
