/* A share of a model, and where its weights lie in the file. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/graph/segment.h"
#include "engine/model/model.h"

struct range {
    uint32_t first, count;
};

static inline bool ranges_overlap(struct range a, struct range b) {
    return a.count && b.count && a.first < b.first + b.count && b.first < a.first + a.count;
}

static inline struct range range_times(struct range range, uint32_t factor) {
    return (struct range){range.first * factor, range.count * factor};
}

struct share {
    struct range layers;
    bool has_output;
    /* The model runs with its nextn head, which lies with the output. Unless it is an assistant,
     * that needs the final state of every row, so no layer drops any. */
    bool feeds_nextn;
    /* Other devices hold the rest of the same layers, and partial sums meet in OP_REDUCE. The parts
     * are of the model's `axis_sizes`, and are scaled for a layer that has others. Any may be
     * empty, but for the vocabulary of a share that has the output. Rows are cut at
     * WEIGHT_ROW_ALIGNMENT, or between experts. */
    bool is_partial;
    struct range parts[AXIS_COUNT];
    /* If not empty, it has one KV head, and only these of the model's `n_queries_each` query heads
     * that read it. Other shares have the rest, and each keeps that head's whole cache. */
    struct range queries;
};

/* Its layers, with the output as one more. */
static inline struct range share_units(const struct share *share) {
    return (struct range){share->layers.first, share->layers.count + share->has_output};
}

/* Its part of an axis, also if it is whole. */
static inline struct range share_part(const struct share *share, const struct model_info *model,
                                      enum axis axis) {
    const bool has_none = axis == AXIS_VOCABULARY && !share->has_output;
    return share->is_partial ? share->parts[axis]
                             : (struct range){0, has_none ? 0 : model->axis_sizes[axis]};
}

/* How a weight is made of a tensor that holds more. Of every `period` rows it takes those in `run`,
 * and it may transpose each such block, which it then holds as floats. `{0}` takes all as it is. */
struct weight_view {
    uint32_t period;
    struct range run;
    bool is_transposed;
};

/* Some rows and columns of a tensor in the model's file. A vector is one row. Experts' matrices
 * lie one under another, and their vectors end to end. */
struct weight_source {
    uint32_t handle;
    struct weight_shape shape;
    const struct gguf_tensor *tensor;
    uint32_t first_row, first_col;
    /* If not 0, a vector has this many values in turn for each column in the file, and is given to
     * the device as a row of each. */
    uint32_t n_interleaved;
    struct weight_view view; /* which its rows and columns are then of */
};

/* Tells apart the weights that one rectangle of a tensor can stand for. */
static inline uint32_t weight_source_kind(const struct weight_source *source) {
    return source->view.period ? WEIGHT_VECTOR + 1U + source->view.is_transposed
                               : source->shape.kind;
}

/* What a state is a part of, in terms that are the same in every share of the model. A block's part
 * is a run of units: heads, or the strips of columns of a convolution. */
struct state_origin {
    uint32_t layer;     /* of the one that makes it; n_layers + 1 for a nextn head */
    uint32_t op;        /* enum op_kind */
    const char *tensor; /* of a convolution; otherwise empty */
    uint32_t number;    /* among the layer's states that are alike in all else */
    struct range units;
    uint32_t n_all_units;
};

struct state_source {
    uint32_t handle;
    struct state_shape shape;
    struct state_origin origin;
    bool is_copy; /* of another layer's, which a share has once however many layers read it */
};

/* The source with that handle, in a buffer of either kind that is in their order; or NULL. */
const void *source_find(const struct buffer *sources, size_t source_bytes, uint32_t handle);

/* Each puts a buffer of its kind in the order of their handles. */
void state_sources_sort(struct buffer *sources);
void weight_sources_sort(struct buffer *sources);

/* A part of a weight as a device takes it, read into `scratch`; or NULL. */
const void *weight_source_read(const struct weight_source *source, const struct weight_part *part,
                               struct buffer *scratch, struct error *err);
