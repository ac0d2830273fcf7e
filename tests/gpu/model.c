#include "tests/gpu/model.h"

#include <math.h>

#include "kernels/format.h"
#include "kernels/numbers.h"
#include "tests/gpu/checks.h"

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

static uint32_t add_layer(struct rig *rig, const struct model_shape *m, uint32_t x, uint32_t fine) {
    const uint32_t q_width = m->n_heads * m->head_size, kv_width = m->n_kv_heads * m->head_size;
    uint32_t h = norm(rig, x, m->width);
    uint32_t q = project(rig, h, matrix(m->format, q_width, m->width), m->has_biases);
    uint32_t k = project(rig, h, matrix(m->format, kv_width, m->width), m->has_biases);
    const uint32_t v = project(rig, h, matrix(fine, kv_width, m->width), m->has_biases);
    if (m->has_head_norms) {
        q = norm(rig, q, m->head_size);
        k = norm(rig, k, m->head_size);
    }
    q = RIG_OP(rig, OP_ROPE, .inputs = {q});
    k = RIG_OP(rig, OP_ROPE, .inputs = {k});
    h = RIG_OP(rig, OP_ATTENTION, .inputs = {q, k, v},
               .attention.scale = 1 / sqrtf((float)m->head_size),
               .state = rig_cache(rig, FORMAT_F16, m->n_kv_heads, m->head_size));
    x = add_branch(rig, m, x, project(rig, h, matrix(m->format, m->width, q_width), false));

    h = norm(rig, x, m->width);
    const uint32_t gate = rig_matrix(rig, m->format, m->ffn_width, m->width);
    h = RIG_OP(rig, OP_GATE, .inputs = {h},
               .weights = {gate, HANDLE_NONE, rig_matrix(rig, m->format, m->ffn_width, m->width)});
    return add_branch(rig, m, x, project(rig, h, matrix(fine, m->width, m->ffn_width), false));
}

struct rig *model_new(struct bench *bench, const struct model_shape *shape, uint32_t n_pages) {
    struct rig *rig = rig_new(bench, shape->width, n_pages, "%s", shape->name);
    rig_rope(rig, shape->has_biases ? ROPE_HALVES : ROPE_ADJACENT, shape->head_size,
             shape->head_size / 2);
    uint32_t x = 0;
    for (uint32_t layer = 0; layer < shape->n_layers; layer++)
        x = add_layer(rig, shape, x, layer % 2 ? shape->format : shape->fine_format);
    x = norm(rig, RIG_OP(rig, OP_PICK, .inputs = {x}), shape->width);
    rig->segment.outputs[PORT_HIDDEN] = x;
    project(rig, x, matrix(shape->fine_format, shape->n_tokens, shape->width), false);
    rig->step.port = PORT_LOGITS;
    return rig;
}

/* A prompt, tokens for one user and then for several, a fork, and a prompt among their tokens. */
static void check_model(struct bench *bench, const struct model_shape *shape, double tolerance) {
    struct rig *rig = model_new(bench, shape, 64);
    rig_rows(rig, 0, 5);
    rig_compare(rig, shape->n_tokens, tolerance);
    for (uint32_t step = 0; step < 24; step += bench->is_brief ? 5 : 1) {
        const uint32_t n_users = step < 10 ? 1 : step < 15 ? 4 : step < 20 ? 9 : 30;
        if (step == 10)
            rig_fork(rig, 0, 1);
        for (uint32_t user = 0; user < n_users; user++) {
            rig_rows(rig, user, user == 0 && step % 17 == 0 ? (bench->is_brief ? 61 : 119) : 1);
            rig_output(rig, 0, 0);
        }
        rig_compare(rig, shape->n_tokens, tolerance);
    }
    for (uint32_t step = 0; step < 4; step++) { /* of one shape, so that each port gets a graph */
        rig->step.port = step % 2 ? PORT_LOGITS : PORT_HIDDEN;
        rig_rows(rig, 0, 1);
        rig_output(rig, 0, 0);
        rig_compare(rig, step % 2 ? shape->n_tokens : shape->width, tolerance);
    }
    rig_free(rig);
}

/* Each side rounds a quantised product's input in its own way, which costs about 1% a product, and
 * these models have 13 in a row. */
void check_models(struct bench *bench) {
    static const struct model_shape shapes[] = {
        {"F32 model", FORMAT_F32, FORMAT_F32, 3, 200, 333, 6, 2, 32, 1001, true, true, false},
        {"F16 model", FORMAT_F16, FORMAT_BF16, 3, 576, 1536, 9, 3, 64, 1001, false, false, true},
        {"Q4_K model", FORMAT_Q4_K, FORMAT_Q6_K, 3, 1792, 4864, 14, 2, 128, 5000, true, false,
         false},
        {"Q5_K model", FORMAT_Q5_K, FORMAT_Q6_K, 3, 512, 1280, 8, 4, 128, 5000, false, true, true},
        {"Q4_0 model", FORMAT_Q4_0, FORMAT_Q8_0, 3, 576, 1536, 9, 3, 64, 5000, false, false, false},
    };
    static const struct model_shape brief_shapes[] = {
        {"F16 model", FORMAT_F16, FORMAT_F32, 2, 72, 100, 4, 2, 16, 99, true, true, false},
        {"Q4_K model", FORMAT_Q4_K, FORMAT_Q6_K, 2, 256, 256, 4, 2, 64, 99, false, false, true},
    };
    for (size_t i = 0; i < (bench->is_brief ? COUNT_OF(brief_shapes) : COUNT_OF(shapes)); i++) {
        const struct model_shape *shape = bench->is_brief ? &brief_shapes[i] : &shapes[i];
        check_model(bench, shape,
                    format_is_quantised(format_get(shape->format)) ? 0.06 : 3 * HALF_TOLERANCE);
    }
}
