#include "tests/gpu/model.h"

#include <math.h>

#include "kernels/format.h"
#include "kernels/numbers.h"

static uint32_t norm(struct rig *rig, uint32_t x, uint32_t length) {
    return RIG_OP(rig, OP_NORM, .inputs = {x}, .weights = {rig_vector(rig, length)},
                  .norm.epsilon = 1e-6F);
}

static uint32_t project(struct rig *rig, uint32_t x, struct weight_shape shape, bool has_bias) {
    const uint32_t matrix = rig_matrix(rig, shape.format, shape.n_rows, shape.n_cols);
    return RIG_OP(rig, OP_MATMUL, .inputs = {x},
                  .weights = {matrix, has_bias ? rig_vector(rig, shape.n_rows) : HANDLE_NONE});
}

static struct weight_shape matrix(uint32_t format, uint32_t n_rows, uint32_t n_cols) {
    return (struct weight_shape){WEIGHT_MATRIX, format, n_rows, n_cols};
}

static uint32_t add_branch(struct rig *rig, const struct model_shape *m, uint32_t x,
                           uint32_t branch) {
    if (m->has_reduces)
        branch = RIG_OP(rig, OP_REDUCE, .inputs = {branch});
    return RIG_OP(rig, OP_ADD, .inputs = {x, branch});
}

static uint32_t modulate(struct rig *rig, uint32_t x, enum modulation function, uint32_t gate) {
    return RIG_OP(rig, OP_MODULATE, .inputs = {x, gate}, .modulate.function = function);
}

static uint32_t attention(struct rig *rig, const struct model_shape *m, uint32_t h, uint32_t fine) {
    const uint32_t size = m->head_size, q_width = m->n_heads * size,
                   kv_width = m->n_kv_heads * size;
    const bool is_gated = m->n_key_heads > 0;
    uint32_t q = project(rig, h, matrix(m->format, q_width << is_gated, m->width), m->has_biases);
    uint32_t k = project(rig, h, matrix(m->format, kv_width, m->width), m->has_biases);
    const uint32_t v = project(rig, h, matrix(fine, kv_width, m->width), m->has_biases);
    uint32_t gate = 0;
    if (is_gated) {
        const uint32_t both = q;
        q = RIG_OP(rig, OP_SLICE, .inputs = {both}, .slice = {.period = 2 * size, .count = size});
        gate = RIG_OP(rig, OP_SLICE, .inputs = {both},
                      .slice = {.period = 2 * size, .first = size, .count = size});
    }
    if (m->has_head_norms) {
        q = norm(rig, q, size);
        k = norm(rig, k, size);
    }
    q = RIG_OP(rig, OP_ROPE, .inputs = {q});
    k = RIG_OP(rig, OP_ROPE, .inputs = {k});
    h = RIG_OP(rig, OP_ATTENTION, .inputs = {q, k, v}, .attention.scale = 1 / sqrtf((float)size),
               .state = rig_cache(rig, FORMAT_F16, m->n_kv_heads, size));
    if (is_gated)
        h = modulate(rig, h, MODULATE_SIGMOID, gate);
    return project(rig, h, matrix(m->format, m->width, q_width), false);
}

static uint32_t convolve(struct rig *rig, uint32_t x, uint32_t width) {
    enum { N_TAPS = 4 };
    return RIG_OP(rig, OP_CONVOLVE, .inputs = {x}, .weights = {rig_vector(rig, N_TAPS * width)},
                  .state = rig_slots(rig, 1, N_TAPS - 1, width));
}

static uint32_t delta_net(struct rig *rig, const struct model_shape *m, uint32_t h) {
    enum { SIZE = 128 };
    const uint32_t n_heads = 2 * m->n_key_heads, width = n_heads * SIZE;
    const uint32_t widths[] = {width / 2, width / 2, width, n_heads, n_heads};
    struct op net = {.kind = OP_DELTA_NET,
                     .weights = {rig_rates(rig, n_heads), rig_vector(rig, n_heads)},
                     .state = rig_slots(rig, n_heads, SIZE, SIZE),
                     .delta_net.is_tiled = true};
    for (uint32_t i = DELTA_QUERIES; i <= DELTA_KEYS; i++)
        net.inputs[i] = project(rig, h, matrix(m->format, widths[i], m->width), false);
    for (uint32_t i = DELTA_QUERIES; i <= DELTA_KEYS; i++)
        net.inputs[i] = convolve(rig, net.inputs[i], widths[i]);
    const uint32_t gate = project(rig, h, matrix(m->format, width, m->width), false);
    for (uint32_t i = DELTA_VALUES; i < COUNT_OF(widths); i++)
        net.inputs[i] = project(rig, h, matrix(m->format, widths[i], m->width), false);
    net.inputs[DELTA_VALUES] = convolve(rig, net.inputs[DELTA_VALUES], width);
    h = modulate(rig, norm(rig, rig_op(rig, net), SIZE), MODULATE_SILU, gate);
    return project(rig, h, matrix(m->format, m->width, width), false);
}

static uint32_t dense(struct rig *rig, const struct model_shape *m, uint32_t h, uint32_t fine) {
    const uint32_t gate = rig_matrix(rig, m->format, m->ffn_width, m->width);
    h = RIG_OP(rig, OP_GATE, .inputs = {h},
               .weights = {gate, HANDLE_NONE, rig_matrix(rig, m->format, m->ffn_width, m->width)});
    return project(rig, h, matrix(fine, m->width, m->ffn_width), false);
}

static uint32_t mixture(struct rig *rig, const struct model_shape *m, uint32_t h, uint32_t fine) {
    uint32_t shared = 0;
    if (m->n_key_heads) {
        shared = dense(rig, m, h, fine);
        shared = modulate(rig, shared, MODULATE_SIGMOID,
                          project(rig, h, matrix(FORMAT_F32, 1, m->width), false));
    }
    const uint32_t scores = project(rig, h, matrix(FORMAT_F32, m->n_experts, m->width), false);
    struct op op = {
        .kind = OP_EXPERTS,
        .inputs = {h, RIG_OP(rig, OP_ROUTE, .inputs = {scores}, .route.n_used = m->n_used)}};
    const uint64_t earlier_bytes = rig->weight_bytes;
    op.weights[GATE_MATRIX] = rig_matrix(rig, m->format, m->n_experts * m->ffn_width, m->width);
    op.weights[UP_MATRIX] = rig_matrix(rig, m->format, m->n_experts * m->ffn_width, m->width);
    op.weights[DOWN_MATRIX] = rig_matrix(rig, fine, m->n_experts * m->width, m->ffn_width);
    rig->weight_bytes =
        earlier_bytes + (rig->weight_bytes - earlier_bytes) / m->n_experts * m->n_used;
    h = rig_op(rig, op);
    return shared ? RIG_OP(rig, OP_ADD, .inputs = {shared, h}) : h;
}

static uint32_t add_layer(struct rig *rig, const struct model_shape *m, uint32_t x,
                          uint32_t layer) {
    const uint32_t fine = layer % 2 ? m->format : m->fine_format;
    const bool is_recurrent = m->n_key_heads && layer % 4 < 3 && layer + 1 < m->n_layers;
    uint32_t h = norm(rig, x, m->width);
    x = add_branch(rig, m, x, is_recurrent ? delta_net(rig, m, h) : attention(rig, m, h, fine));
    h = norm(rig, x, m->width);
    return add_branch(rig, m, x, (m->n_experts ? mixture : dense)(rig, m, h, fine));
}

struct rig *model_new(struct bench *bench, const struct model_shape *shape, uint32_t n_pages) {
    struct rig *rig = rig_new(bench, shape->width, n_pages, "%s", shape->name);
    rig_rope(rig, shape->has_biases ? ROPE_HALVES : ROPE_ADJACENT, shape->head_size,
             shape->head_size / 2);
    uint32_t x = 0;
    for (uint32_t layer = 0; layer < shape->n_layers; layer++)
        x = add_layer(rig, shape, x, layer);
    x = norm(rig, RIG_OP(rig, OP_PICK, .inputs = {x}), shape->width);
    rig->segment.outputs[PORT_HIDDEN] = x;
    project(rig, x, matrix(shape->fine_format, shape->n_tokens, shape->width), false);
    rig->step.port = PORT_LOGITS;
    return rig;
}
