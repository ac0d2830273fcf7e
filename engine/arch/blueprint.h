/* A share of a model, and all that a device must be given to run it. */
#pragma once

#include "engine/arch/model.h"
#include "engine/base/buffer.h"
#include "engine/graph/segment.h"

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
    /* Other devices hold the rest of the same layers, and partial sums meet in OP_REDUCE. The
     * ranges are of the sizes in `struct model_info`, and are scaled for a layer that has others.
     * Those of heads and of the FFN may be empty. Rows are cut at WEIGHT_ROW_ALIGNMENT, or
     * between experts. */
    bool is_partial;
    struct range kv_heads, ffn, vocabulary;
    bool ends_in_hidden; /* its output is the last hidden state, in place of the logits */
};

/* Its layers, with the output as one more. */
static inline struct range share_units(const struct share *share) {
    return (struct range){share->layers.first, share->layers.count + share->has_output};
}

/* Some rows and columns of a tensor in the model's file. A vector is one row. Experts' matrices
 * lie one under another, and their vectors end to end. */
struct weight_source {
    uint32_t handle;
    struct weight_shape shape;
    const struct gguf_tensor *tensor;
    uint32_t first_row, first_col;
};

struct cache_source {
    uint32_t handle;
    struct cache_shape shape;
};

struct reduce {
    bool is_picked, is_silent;
    uint32_t value; /* the one that it makes */
};

/* Handles follow from the layer, so a layer's weights and cache keep theirs in any whole share. */
struct blueprint {
    struct segment segment;
    struct buffer weights;    /* of struct weight_source, in rising order of their handles */
    struct buffer caches;     /* of struct cache_source, likewise */
    struct buffer reduces;    /* of struct reduce, in the order that a step meets them */
    struct buffer layer_ends; /* of uint32_t: the last value of each of its layers */
    uint32_t output_width;    /* of the segment's last value */
    bool output_is_picked;
    uint64_t weight_bytes, cache_bytes, work_bytes; /* what the device will charge */
    uint64_t n_multiplies;                          /* by weights, for each row */
};

/* A ring that holds the model's window beside a step's rows; 0 if it has no window. */
uint32_t blueprint_ring_pages(const struct model *model, uint32_t max_step_rows);

/* The blueprint borrows from the model's file. Clear it even if this fails. */
MUST_CHECK bool blueprint_init(struct blueprint *blueprint, const struct model *model,
                               const struct share *share, const struct segment_limits *limits,
                               uint32_t cache_format, struct error *err);
void blueprint_clear(struct blueprint *blueprint);

/* How many of its layers end before that value. */
uint32_t blueprint_layers_before(const struct blueprint *blueprint, uint32_t value);

/* Puts a buffer of struct weight_source in the order of their handles. */
void weight_sources_sort(struct buffer *sources);

/* A part of a weight as a device takes it, read into `scratch`; or NULL. */
const void *weight_source_read(const struct weight_source *source, const struct weight_part *part,
                               struct buffer *scratch, struct error *err);
