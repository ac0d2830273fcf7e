/* What the parts of a pass share. Each enqueue_ function starts at operation `i`, and returns the
 * first that it leaves undone.
 *
 * An operation is deferred if the kernels of those that read its value do its work themselves. */
#pragma once

#include "engine/exec/cuda/pass.h"

static inline const struct op *op_at(const struct pass *pass, uint32_t i) {
    return &pass->source->segment->ops[i];
}

static inline bool is_kind(const struct pass *pass, uint32_t i, enum op_kind kind) {
    return i >= pass->first_op && i < pass->end_op && op_at(pass, i)->kind == kind;
}

static inline uint32_t last_use(const struct pass *pass, uint32_t value) {
    return pass->source->layout->values[value].last_use;
}

static inline const float *input_at(const struct pass *pass, uint32_t i, uint32_t place) {
    return pass_value(pass, op_at(pass, i)->inputs[place]);
}

static inline const float *vector_at(const struct pass *pass, uint32_t i, uint32_t place) {
    const struct gpu_matrix *vector = pass->source->bindings[i].weights[place];
    return vector ? vector->data : NULL;
}

static inline struct gpu_norm norm_at(const struct pass *pass, uint32_t i) {
    return (struct gpu_norm){vector_at(pass, i, 0), op_at(pass, i)->norm.epsilon};
}

static inline uint32_t norm_length(const struct pass *pass, uint32_t i) {
    return pass->source->bindings[i].weight_shapes[0]->n_cols;
}

/* How often operation `i` has `value` among its inputs. The value is not 0. */
static inline uint32_t count_reads(const struct pass *pass, uint32_t i, uint32_t value) {
    uint32_t count = 0;
    for (uint32_t place = 0; place < MAX_OP_INPUTS; place++)
        count += op_at(pass, i)->inputs[place] == value;
    return count;
}

/* Whether operation `i`, of kind `own`, has one reader, of kind `reader`, that follows so closely
 * that it could do the work of both. That holds for two such operations in a row too. */
bool pass_can_defer(const struct pass *pass, uint32_t i, enum op_kind own, enum op_kind reader);

bool is_norm_of_products(const struct pass *pass, uint32_t i);
uint32_t enqueue_products(const struct pass *pass, uint32_t i);
uint32_t enqueue_route(const struct pass *pass, uint32_t i);
uint32_t enqueue_experts(const struct pass *pass, uint32_t i);

bool is_norm_of_rope(const struct pass *pass, uint32_t i);
uint32_t enqueue_rope(const struct pass *pass, uint32_t i);
uint32_t enqueue_attention(const struct pass *pass, uint32_t i);
uint32_t enqueue_convolutions(const struct pass *pass, uint32_t i);
uint32_t enqueue_delta_net(const struct pass *pass, uint32_t i);
