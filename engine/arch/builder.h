/* The words that an architecture is written in. Each takes values and returns a new one.
 *
 * Tensors are named without "blk.N." and ".weight". After a failure the builder does nothing, so an
 * architecture checks nothing. */
#pragma once

#include "engine/arch/subgraph.h"
#include "engine/model/spec.h"

struct builder {
    const struct model *model;
    const struct share *share;
    uint32_t layer;                 /* n_layers for the output, and one more for a nextn head */
    struct layer_spec spec;         /* of the whole layer */
    struct range parts[AXIS_COUNT]; /* the share's, of that layer, also when it is whole */
    struct range dense_rows;        /* likewise, of its dense FFN or its shared expert */
    enum axis axis;                 /* of the block at hand, whose cost the next operations are */

    struct subgraph *subgraph;
    struct buffer ops, axes; /* an axis for each operation */
    struct cache_formats cache;
    uint32_t next_weight, next_state;
    bool failed;
    struct error *err;
};

void builder_start_layer(struct builder *builder, uint32_t layer);
void builder_start_nextn(struct builder *builder);

bool builder_has_trait(const struct builder *builder, enum trait trait);
bool builder_has_tensor(const struct builder *builder, const char *name);

/* An `.input_scale` only serves engines that round activations to 4 bits. */
bool builder_ignores_tensor(const char *name);

/* The part of a matrix that this share holds. */
struct matrix {
    const char *name;
    uint32_t n_rows, n_cols; /* of the whole */
    struct range rows, cols;
    const char *bias_name; /* optional: the bias to add, if the file has it */
    uint32_t n_stacked;    /* the experts that its rows belong to, or 0 */
};

/* A matrix that reads the residual stream, or writes to it. Its other side has `n_units` of `size`
 * each, such as heads, and the share holds those in `own`. */
struct matrix matrix_by_rows(const struct builder *builder, const char *name, uint32_t n_units,
                             struct range own, uint32_t size);
struct matrix matrix_by_columns(const struct builder *builder, const char *name, uint32_t n_units,
                                struct range own, uint32_t size);

struct channels {
    uint32_t total;
    struct range own;
};

uint32_t build_norm(struct builder *builder, uint32_t x, const char *name, uint32_t length);
uint32_t build_matmul(struct builder *builder, uint32_t x, struct matrix matrix);
uint32_t build_gate(struct builder *builder, uint32_t x, struct matrix gate, struct matrix up);
uint32_t build_route(struct builder *builder, uint32_t x, struct matrix router);
/* `stacks` are the experts' gate, up and down matrices. The first may hold the second too, which
 * then has no name. */
uint32_t build_experts(struct builder *builder, uint32_t x, uint32_t routes,
                       const struct matrix stacks[3]);
uint32_t build_rope(struct builder *builder, uint32_t x);
uint32_t build_attention(struct builder *builder, uint32_t queries, uint32_t keys, uint32_t values);
uint32_t build_convolve(struct builder *builder, uint32_t x, const char *name,
                        struct channels channels);
/* The inputs are in OP_DELTA_NET's order, and are of those value heads. */
uint32_t build_delta_net(struct builder *builder, const uint32_t inputs[5], struct range heads,
                         bool is_tiled);
uint32_t build_slice(struct builder *builder, uint32_t x, uint32_t period, struct range columns);
uint32_t build_modulate(struct builder *builder, uint32_t x, enum modulation function,
                        uint32_t gate);
uint32_t build_cap(struct builder *builder, uint32_t x, float cap);
uint32_t build_add(struct builder *builder, uint32_t x, uint32_t y); /* `x` may be NO_PART */

/* The sum of every share's `part`, which has the shape of `like`. For a whole share that is `part`.
 * A share that has none gives NO_PART. */
#define NO_PART UINT32_MAX
uint32_t build_reduce(struct builder *builder, uint32_t part, uint32_t like);

/* In the layer that drops the others, the rows of `x` that have outputs. In any other, `x`. */
uint32_t build_pick(struct builder *builder, uint32_t x);
