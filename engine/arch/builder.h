/* The words that an architecture is written in. Each takes values and returns a new one.
 *
 * Tensors are named without "blk.N." and ".weight", and with "/" in front if they are of no layer.
 * After a failure the builder does nothing, so an architecture checks nothing. */
#pragma once

#include "engine/arch/subgraph.h"
#include "engine/model/spec.h"

/* A sum of a tensor split, which a whole share also notes. */
struct summed {
    uint32_t like;
    enum axis axis;
};

struct builder {
    const struct model *model;
    const struct share *share;
    uint32_t layer;                 /* n_layers for the output, and one more for a nextn head */
    struct layer_spec spec;         /* of the whole layer */
    struct range parts[AXIS_COUNT]; /* the share's, of that layer, also when it is whole */
    struct range heads;             /* likewise, of its query heads */
    struct range dense_rows;        /* likewise, of its dense FFN or its shared expert */
    enum axis axis;                 /* of the block at hand, whose cost the next operations are */

    /* For an assistant: the model's subgraph, and the layers whose handles that may have. */
    const struct subgraph *lender;
    uint32_t n_lenders_layers;

    struct subgraph *subgraph;
    struct buffer ops, axes;       /* an axis for each operation */
    struct buffer sums;            /* of struct summed */
    uint32_t lanes[1 + MAX_LANES]; /* the values of those that this segment has made, or 0 */
    struct cache_formats cache;
    uint32_t next_weight, next_state;
    bool failed;
    struct error *err;
};

void builder_start_layer(struct builder *builder, uint32_t layer);
void builder_start_nextn(struct builder *builder);

static inline bool builder_is_in_nextn(const struct builder *builder) {
    return builder->layer > builder->model->info.n_layers;
}

/* The layer's number in the file, where a nextn head follows the last layer. */
static inline uint32_t builder_block(const struct builder *builder) {
    return builder->layer - builder_is_in_nextn(builder);
}

/* The layer's place in the order of handles. */
static inline uint32_t builder_place(const struct builder *builder) {
    return builder->n_lenders_layers + builder->layer;
}

/* Whether the share's nextn head runs for each of the model's rows, as all but assistants do. */
static inline bool builder_taps_all_rows(const struct builder *builder) {
    return builder->share->feeds_nextn && !builder->model->assistant;
}

/* The share's query heads. */
static inline struct range builder_heads(const struct builder *builder) {
    return builder->heads;
}

static inline bool builder_has_trait(const struct builder *builder, enum trait trait) {
    return model_has_trait(builder->model, trait);
}

const struct gguf_tensor *builder_find_tensor(const struct builder *builder, const char *name);

/* Whether a file may hold it in vain. An `.input_scale` only serves engines that round activations
 * to 4 bits. */
bool builder_ignores_tensor(const struct model *model, const char *name);

/* The part of a matrix that this share holds. */
struct matrix {
    const char *name;
    uint32_t n_rows, n_cols; /* of the whole */
    struct range rows, cols;
    const char *bias_name;   /* optional: the bias to add, if the file has it */
    uint32_t n_stacked;      /* the experts or heads that its rows belong to, or 0 */
    struct weight_view view; /* with a block for each of those */
};

/* All of one; and one whose rows are `n_units` of `size` each, such as heads, with those in `own`.
 */
struct matrix matrix_of(const char *name, uint32_t n_rows, uint32_t n_cols);
struct matrix matrix_of_units(const char *name, uint32_t n_units, struct range own, uint32_t size,
                              uint32_t n_cols);
/* Such a one that reads the residual stream, or is turned round and writes to it. */
struct matrix matrix_by_rows(const struct builder *builder, const char *name, uint32_t n_units,
                             struct range own, uint32_t size);
struct matrix matrix_by_columns(const struct builder *builder, const char *name, uint32_t n_units,
                                struct range own, uint32_t size);
/* The same rows from `first_row` on in a tensor of `n_rows`, if the file has that one instead. */
struct matrix matrix_merged(const struct builder *builder, struct matrix matrix, const char *name,
                            uint32_t first_row, uint32_t n_rows);

/* As a share's part of a sum, or as the first input of build_add and build_join: nothing. */
#define NO_PART UINT32_MAX

uint32_t build_op(struct builder *builder, struct op op);
uint32_t build_norm(struct builder *builder, uint32_t x, const char *name, uint32_t length);
/* On runs of `size`. The name of its weight may be NULL. */
uint32_t build_group_norm(struct builder *builder, uint32_t x, uint32_t size, const char *name,
                          uint32_t length);
uint32_t build_layer_norm(struct builder *builder, uint32_t x, const char *name, uint32_t size,
                          float epsilon);
uint32_t build_matmul(struct builder *builder, uint32_t x, struct matrix matrix);
uint32_t build_grouped(struct builder *builder, uint32_t x, struct matrix stack, uint32_t n_groups);
uint32_t build_gate(struct builder *builder, uint32_t x, struct matrix gate, struct matrix up);
/* `named` is 0, or holds the experts that a biased router must take. */
uint32_t build_route(struct builder *builder, uint32_t x, struct matrix router, uint32_t named);
/* `stacks` are the experts' gate, up and down matrices. The first may hold the second too, which
 * then has no name. */
uint32_t build_experts(struct builder *builder, uint32_t x, uint32_t routes,
                       const struct matrix stacks[3]);
uint32_t build_rope(struct builder *builder, uint32_t x);
/* With the layer's rope. A block of 0 is 1. */
uint32_t build_part_rope(struct builder *builder, uint32_t x, struct part_rope part);
uint32_t build_slice(struct builder *builder, uint32_t x, uint32_t period, struct range columns);
uint32_t build_join(struct builder *builder, uint32_t x, uint32_t y);
uint32_t build_modulate(struct builder *builder, uint32_t x, enum modulation function,
                        uint32_t gate);
uint32_t build_activate(struct builder *builder, uint32_t x, struct activating activating,
                        uint32_t factor); /* or 0 */
uint32_t build_scale(struct builder *builder, uint32_t x, float factor,
                     uint32_t vector); /* a handle */
uint32_t build_dot(struct builder *builder, uint32_t x, uint32_t y, uint32_t size);
uint32_t build_cap(struct builder *builder, uint32_t x, float cap);
uint32_t build_add(struct builder *builder, uint32_t x, uint32_t y);

/* The sum of every share's `part`, which has the shape of `like`. For a whole share that is `part`.
 * The second never rounds it. */
uint32_t build_reduce(struct builder *builder, uint32_t part, uint32_t like);
uint32_t build_exact_reduce(struct builder *builder, uint32_t part, uint32_t like);

/* In the layer that drops the others, the rows of `x` that have outputs. In any other, `x`. */
uint32_t build_pick(struct builder *builder, uint32_t x);
