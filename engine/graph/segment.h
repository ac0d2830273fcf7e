/* A segment: the part of a model's graph that one device runs, as plain data.
 *
 * Activations are F32 matrices of rows by width, called values. Value 0 is the residual stream as
 * it arrives, and operation i makes value i + 1. Some values are named outputs, and a step runs as
 * far as the one that it asks for. Weights and states live on the device, outside any segment, and
 * are named by handles that the master chooses. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"
#include "engine/graph/op.h"
#include "engine/graph/state.h"

enum {
    HANDLE_NONE = 0, /* weights, states and segments each count from 1 */
    HANDLE_LIMIT = 1 << 16,
    WEIGHT_ROW_ALIGNMENT = 16, /* rows are written in groups of this many */

    /* The validator's limits, far above what any model needs. */
    MAX_OPS = 1 << 14,
    MAX_WIDTH = 1 << 21,
    MAX_STACKED_ROWS = 1 << 24, /* of all of a layer's experts */
    MAX_HEAD_SIZE = 512,
    HEAD_SIZE_MULTIPLE = 16,
    MAX_SHARING_HEADS = 128, /* query heads for each KV head */
    MAX_STEP_ROWS = 1 << 13,
    MAX_SEQUENCES = 1 << 10,
    MAX_ROPES = 4,
    MAX_SELECTED = 1 << 14,  /* rows that an indexer picks */
    PROMPT_KERNEL_ROWS = 32, /* the fewest for which a CPU takes them, where a segment allows it */
};

enum weight_kind {
    WEIGHT_MATRIX, /* n_rows outputs by n_cols inputs, in any runnable format */
    WEIGHT_VECTOR, /* one row of F32 */
};

struct weight_shape {
    uint32_t kind;   /* enum weight_kind */
    uint32_t format; /* enum format_id */
    uint32_t n_rows, n_cols;
};

/* A rectangle of a weight: some whole rows, or some whole columns. */
struct weight_part {
    uint32_t first_row, n_rows, first_col, n_cols;
};

enum rope_pairing {
    ROPE_ADJACENT, /* pair i is (2i, 2i + 1) */
    ROPE_HALVES,   /* pair i is (i, i + n_pairs) */
};

/* Pair i of each head turns by position * frequencies[i], a product of floats, and is scaled by
 * `magnitude`. Every kind of context scaling is already in these numbers. The rest of the head,
 * past 2 * n_pairs, passes through. */
struct rope {
    uint32_t pairing; /* enum rope_pairing */
    uint32_t head_size, n_pairs;
    float magnitude;
    float frequencies[MAX_HEAD_SIZE / 2];
};

/* What a segment's steps may ask of it. Its buffers are sized by these. */
struct segment_limits {
    uint32_t n_rows, n_outputs;
    uint32_t n_sequences;
    uint32_t n_pages; /* in the pool, and so also in one sequence's table */
    uint32_t n_ring_pages;
    uint32_t n_slots; /* of recurrent state */
};

/* The blocks that each state of a kind must have. */
static inline uint32_t limits_blocks(const struct segment_limits *limits, enum state_kind kind) {
    return kind == STATE_PAGED  ? limits->n_pages
           : kind == STATE_RING ? limits->n_sequences * limits->n_ring_pages
                                : limits->n_slots;
}

/* The names of a segment's outputs. */
enum segment_port {
    PORT_RESIDUAL, /* for the next stage */
    PORT_HIDDEN,   /* the last hidden state, after its norm */
    PORT_LOGITS,   /* to be cut down as each of a step's outputs asks */
    PORT_TAP,      /* also given to a step for any later output, in front of that */
    PORT_COUNT,
};

struct segment {
    struct segment_limits limits;
    uint32_t input_width;
    bool input_is_picked;         /* an earlier segment has passed OP_PICK */
    uint32_t outputs[PORT_COUNT]; /* the value that each is, or 0 if it has none */
    uint32_t first_token;         /* the id of the first of its logits */
    /* Their results may depend on the batch: for unquantised models only. */
    bool allows_prompt_kernels;
    uint32_t n_ropes, n_ops;
    struct rope ropes[MAX_ROPES];
    struct op *ops;
};

/* The output that answers a step for `port`. A segment short of that one hands the residual on. */
static inline enum segment_port segment_port(const struct segment *segment,
                                             enum segment_port port) {
    return segment->outputs[port] ? port : PORT_RESIDUAL;
}

static inline bool segment_passes_tap(const struct segment *segment, enum segment_port port) {
    const uint32_t tap = segment->outputs[PORT_TAP];
    return tap && tap < segment->outputs[segment_port(segment, port)];
}
