/* A segment: the part of a model's graph that one device runs, as plain data.
 *
 * Activations are F32 matrices of rows by width, called values. Value 0 is the segment's input,
 * operation i makes value i + 1, and the last value is the output. Weights and KV caches live on
 * the device, outside any segment, and are named by handles that the master chooses. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"

enum {
    HANDLE_NONE = 0, /* weights, caches and segments each count from 1 */
    HANDLE_LIMIT = 1 << 16,
    PAGE_TOKENS = 64,
    WEIGHT_ROW_ALIGNMENT = 16, /* rows are written in groups of this many */

    /* The validator's limits, far above what any model needs. */
    MAX_OPS = 1 << 14,
    MAX_WIDTH = 1 << 21,
    MAX_HEAD_SIZE = 512,
    HEAD_SIZE_MULTIPLE = 16,
    MAX_SHARING_HEADS = 128, /* query heads for each KV head */
    MAX_STEP_ROWS = 1 << 13,
    MAX_SEQUENCES = 1 << 10,
    MAX_PAGES = 1 << 18,
    MAX_ROPES = 4,
    MAX_EXPERTS = 1 << 10,
    MAX_USED_EXPERTS = 32,
    MAX_OP_WEIGHTS = 6,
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

/* One layer's keys and values, in pages of PAGE_TOKENS positions. */
struct cache_shape {
    uint32_t format; /* FORMAT_F16, FORMAT_F32 or FORMAT_Q8_0 */
    uint32_t n_kv_heads, head_size, n_pages;
};

enum op_kind {
    /* x / sqrt(mean(x^2) + scalar) * weights[0], on each run of the weight's length. */
    OP_NORM,
    /* weights[0] x, plus the bias weights[1] if there is one. `variant` may be MATMUL_EXACT. */
    OP_MATMUL,
    /* The activation `variant` (kernels/activation.h) of the gate weights[0] x + weights[1] and of
     * weights[2] x + weights[3]; the biases are optional. */
    OP_GATE,
    /* Rotates each head by its row's position, as ropes[resource] says. `variant` may be
     * ROPE_BY_LENGTH. */
    OP_ROPE,
    /* Stores inputs[1] and inputs[2] as keys and values in the cache `resource`; then each query
     * head of inputs[0] attends to its sequence, up to its own position, with scores times
     * `scalar`. Consecutive query heads share a KV head. With a `count`, a query sees only that
     * many positions. The optional weights[0] has a sink for each head: a score that joins the
     * softmax and has no value. `variant` may be ATTENTION_RING. */
    OP_ATTENTION,
    /* inputs[0] + inputs[1]. */
    OP_ADD,
    /* Keeps only the rows that the step has outputs for, in their order. */
    OP_PICK,
    /* The sum of inputs[0] over the devices of a stage. The step suspends here, hands out its
     * part, and resumes with the sum. `resource` holds REDUCE_ flags. */
    OP_REDUCE,
    /* inputs[0] with `resource` zeros before each row, and after it as many as make it as wide as
     * the matrix weights[0]. With it, a share can hold a part of a quantisation block. */
    OP_PAD,
    /* For each row, the `count` experts with the highest scores in inputs[1], ties to the lower,
     * weighted by the softmax of those scores. An expert is an OP_GATE and then an OP_MATMUL with
     * weights[4] and weights[5]. Each weight stacks those of some experts, from number `resource`
     * on; the other experts give 0. */
    OP_EXPERTS,
    /* scalar * tanh(x / scalar). */
    OP_CAP,
    OP_KIND_COUNT,
};

enum {
    MATMUL_EXACT = 1, /* a CPU's bits do not depend on the batch, even if the segment allows it */
    /* The cache has no tables. Each sequence has `n_ring_pages` of it, which it uses in turn. */
    ATTENTION_RING = 1,
    /* The rows of long sequences take the next rope, which differs only in its frequencies. */
    ROPE_BY_LENGTH = 1,
};

enum {
    REDUCE_SILENT = 1, /* the device has no part, and inputs[0] only gives the sum's shape */
    REDUCE_NARROW = 2, /* its part is rounded to the floats of kernels/narrow.h */
};

struct op {
    uint32_t kind; /* enum op_kind */
    uint32_t inputs[3];
    uint32_t weights[MAX_OP_WEIGHTS];
    uint32_t resource;
    float scalar;
    uint32_t variant, count;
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
};

struct segment {
    struct segment_limits limits;
    uint32_t input_width;
    bool input_is_picked; /* an earlier segment has passed OP_PICK */
    bool ends_in_logits;  /* the last value is logits, to be cut down as each output asks */
    uint32_t first_token; /* the id of the first of those logits */
    /* Their results may depend on the batch: for unquantised models only. */
    bool allows_prompt_kernels;
    uint32_t n_ropes, n_ops;
    struct rope ropes[MAX_ROPES];
    struct op *ops;
};
