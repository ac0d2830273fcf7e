/* An operation: one coarse step of a model's arithmetic, as plain data.
 *
 * It reads some values, some weights and perhaps a state, and makes one value. Each kind names the
 * places of its inputs and weights below, and has parameters of its own. operations.c has its row:
 * the rule for its shapes, its cost, and what a back end must support in order to run it. */
#pragma once

#include <stdint.h>

enum op_kind {
    /* x / sqrt(mean(x^2) + epsilon) * weights[0], on each run of the weight's length. */
    OP_NORM,
    /* weights[0] x, plus the bias weights[1] if there is one. */
    OP_MATMUL,
    /* An activation (kernels/activation.h) of the products of x with a gate and an up matrix. */
    OP_GATE,
    /* Rotates each head by its row's position. */
    OP_ROPE,
    /* Stores the keys and values in its state, a paged cache or rings. Then each query head attends
     * to its sequence, up to its own position. Consecutive query heads share a KV head. The
     * optional weights[0] has a sink for each head: a score that joins the softmax and has no
     * value. */
    OP_ATTENTION,
    /* inputs[0] + inputs[1]. */
    OP_ADD,
    /* Keeps only the rows that the step has outputs for, in their order. */
    OP_PICK,
    /* The sum of inputs[0] over the devices of a tensor group. The step suspends here, hands out
     * its part, and resumes with the sum. */
    OP_REDUCE,
    /* inputs[0] with zeros before each row, and after it as many as make it as wide as the matrix
     * weights[0]. With it, a share can hold a part of a quantisation block. */
    OP_PAD,
    /* The sum of some experts of x, each weighted as its row's routes say. An expert is an OP_GATE
     * and then an OP_MATMUL. Each weight stacks those of some experts; the others give 0. */
    OP_EXPERTS,
    /* limit * tanh(x / limit). */
    OP_CAP,
    /* Chooses the experts with the highest scores, the best first and ties to the lower. A row of
     * the result has the softmax of their scores, and then their numbers. */
    OP_ROUTE,
    /* The same columns out of every period of a row, such as one half of each head. */
    OP_SLICE,
    /* x times a function of a gate, which is as wide as x or has one value for each row. */
    OP_MODULATE,
    /* silu of a causal convolution of each column by itself. weights[0] has a row of factors for
     * each tap, the oldest first. Its recurrent state holds the inputs of the earlier taps. */
    OP_CONVOLVE,
    /* The gated delta rule of kernels/delta.h, with a matrix for each value head in its recurrent
     * state. It normalises each head of the queries and keys to length 1, and divides the queries
     * by the root of their size. beta is sigmoid(betas), and the decay is
     * exp(rates * softplus(alphas + biases)). */
    OP_DELTA_NET,
    OP_KIND_COUNT,
};

/* The places of inputs. A kind that is not here has one, or two that are alike. */
enum { ATTENTION_QUERIES, ATTENTION_KEYS, ATTENTION_VALUES };
enum { EXPERTS_X, EXPERTS_ROUTES };
enum { MODULATE_X, MODULATE_GATE };
enum { DELTA_QUERIES, DELTA_KEYS, DELTA_VALUES, DELTA_BETAS, DELTA_ALPHAS };

/* The places of weights. In OP_GATE and OP_EXPERTS, an optional bias follows each matrix. */
enum { GATE_MATRIX = 0, UP_MATRIX = 2, DOWN_MATRIX = 4 };
enum { DELTA_RATES, DELTA_BIASES };
/* In those two and OP_MATMUL, a matrix may also have a scale, which multiplies its products before
 * the bias. That is a vector with one number, or with one for each expert. */
enum { FIRST_SCALE = 6 };
#define SCALE_OF(matrix) (FIRST_SCALE + (matrix) / 2)

enum modulation { MODULATE_SIGMOID, MODULATE_SILU };

enum { MAX_OP_INPUTS = 5, MAX_OP_WEIGHTS = 9, MAX_OP_WORDS = 3 };

/* Every field is a 32-bit word, flags too, so that the parameters travel as `words`. */
struct op {
    uint32_t kind;                    /* enum op_kind */
    uint32_t inputs[MAX_OP_INPUTS];   /* values */
    uint32_t weights[MAX_OP_WEIGHTS]; /* handles */
    uint32_t state;                   /* a handle */
    union {
        uint32_t words[MAX_OP_WORDS];
        struct {
            float epsilon;
        } norm;
        struct {
            uint32_t is_exact; /* a CPU's bits do not depend on the batch, in any segment */
        } matmul;
        struct {
            uint32_t activation;
        } gate;
        struct {
            uint32_t index;          /* among the segment's ropes */
            uint32_t follows_length; /* long rows take the next, which has other frequencies */
        } rope;
        struct {
            float scale;     /* of the scores */
            uint32_t window; /* the positions that a query sees, or 0 for all */
        } attention;
        struct {
            uint32_t is_silent; /* the device has no part: the input only gives the sum's shape */
            uint32_t is_narrow; /* its part is rounded to the floats of kernels/narrow.h */
        } reduce;
        struct {
            uint32_t n_before;
        } pad;
        struct {
            uint32_t activation;
            uint32_t first;    /* the number of the first expert in the stacks */
            uint32_t is_fused; /* the gate matrix has each expert's gate rows, then its up rows */
        } experts;
        struct {
            float limit;
        } cap;
        struct {
            uint32_t n_used;
        } route;
        struct {
            uint32_t period, first, count;
        } slice;
        struct {
            uint32_t function; /* enum modulation */
        } modulate;
        struct {
            /* Value head j reads key head j mod n, of n. Otherwise neighbours share one. */
            uint32_t is_tiled;
        } delta_net;
    };
};

/* What a back end can do, or an operation needs: a bit for each kind, and these. */
enum {
    FEATURE_FUSED_EXPERTS = OP_KIND_COUNT,
    FEATURE_SCALES,
    FEATURE_Q4_0_CACHE,
    FEATURE_MIXED_CACHE, /* its keys and values differ in format or in size */
    FEATURE_COUNT,
};
#define FEATURE(number) (UINT64_C(1) << (number))
#define ALL_FEATURES (FEATURE(FEATURE_COUNT) - 1)
