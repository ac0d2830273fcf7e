/* The words that an architecture is written in. Each takes values and returns a new one.
 *
 * Tensors are named without "blk.N." and ".weight". After a failure the builder does nothing, so an
 * architecture checks nothing. */
#pragma once

#include "engine/arch/parts.h"

struct builder {
    const struct model *model;
    const struct share *given;
    struct share share;       /* with the ranges of the layer at hand, also when it is whole */
    uint32_t layer;           /* n_layers for the output */
    struct layer_sizes sizes; /* of the whole layer */

    struct blueprint *blueprint;
    struct buffer ops;
    uint32_t cache_format, next_handle;
    bool failed;
    struct error *err;
};

void builder_start_layer(struct builder *builder, uint32_t layer);

bool builder_has_trait(const struct builder *builder, enum trait trait);
bool builder_has_tensor(const struct builder *builder, const char *name);

/* The part of a matrix that this share holds. */
struct matrix {
    const char *name;
    uint32_t n_rows, n_cols; /* of the whole */
    struct range rows, cols;
    const char *bias_name; /* optional: the bias to add, if the file has it */
    uint32_t n_stacked;    /* the experts that its rows belong to, or 0 */
};

uint32_t build_norm(struct builder *builder, uint32_t x, const char *name, uint32_t length);
uint32_t build_matmul(struct builder *builder, uint32_t x, struct matrix matrix);
uint32_t build_gate(struct builder *builder, uint32_t x, struct matrix gate, struct matrix up);
/* `stacks` are the experts' gate, up and down matrices. */
uint32_t build_experts(struct builder *builder, uint32_t x, struct matrix router,
                       const struct matrix stacks[3]);
/* These two follow the layer's window, if it has one. */
uint32_t build_rope(struct builder *builder, uint32_t x);
uint32_t build_attention(struct builder *builder, uint32_t queries, uint32_t keys, uint32_t values);
uint32_t build_cap(struct builder *builder, uint32_t x, float cap);
uint32_t build_add(struct builder *builder, uint32_t x, uint32_t y);

/* The sum of every share's `part`, which has the shape of `like`. For a whole share that is `part`.
 * A share that has none gives NO_PART. */
#define NO_PART UINT32_MAX
uint32_t build_reduce(struct builder *builder, uint32_t part, uint32_t like);

/* In the last layer, the rows of `x` that have outputs. In any other, `x`. */
uint32_t build_pick(struct builder *builder, uint32_t x);
