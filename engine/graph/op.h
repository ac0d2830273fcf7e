/* An operation: one coarse step of a model's arithmetic, as plain data.
 *
 * It reads some values, some weights and perhaps a state, and makes one value. Each kind names the
 * places of its inputs and weights below, and has parameters of its own. A file rules_*.c has its
 * row: the rule for its shapes, its cost, and what a back end must support in order to run it.
 * An optional input that is left out is 0. */
#pragma once

#include <stdint.h>

#include "kernels/functions.h"
#include "kernels/routing.h"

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
     * exp(rates * softplus(alphas + biases)). With a `floor`, each channel of a key has an alpha, a
     * bias and a decay of its own, which is exp(floor * sigmoid(-rates * (alphas + biases))). */
    OP_DELTA_NET,

    /* A matrix for each group of x's columns, such as a head. weights[0] stacks them. */
    OP_GROUPED_MATMUL,
    /* OP_ROUTE for DeepSeek's kind of router. It chooses by a function of the scores plus the
     * optional bias weights[0], from the best groups of experts, and weights by that function
     * alone. The optional second input names the experts instead. */
    OP_BIASED_ROUTE,
    /* OP_NORM on runs of a given size, perhaps less their mean. Its weight and its bias weights[1]
     * are optional, and may span several runs. */
    OP_GROUP_NORM,
    /* x times a factor, and times the optional weights[0], which has one number or a row of them.
     */
    OP_SCALE,
    /* x (1 + slope log(1 + floor(position / period))). */
    OP_TEMPERATURE,
    /* gain * function(scale * x + offset), times the optional second input. */
    OP_ACTIVATE,
    /* The dot product of two inputs, for each run of a given size. */
    OP_DOT,
    /* inputs[0] and then inputs[1], in each row. */
    OP_JOIN,
    /* OP_ROPE for any part of a head of any size. */
    OP_PART_ROPE,
    /* OP_ATTENTION of other queries to the cache of an earlier one, whose value is inputs[1]. */
    OP_SHARED_ATTENTION,

    /* These three mix several residual streams, which lie end to end in a row.
     *
     * The first makes their weights from x times weights[0] plus weights[1]. Those are one for each
     * stream, sigmoid + epsilon, and perhaps also what OP_EXPAND takes: 2 sigmoid for each stream,
     * and a matrix that Sinkhorn's iteration makes doubly stochastic. Each part has one scale. */
    OP_STREAM_WEIGHTS,
    /* The sum of the streams, with the weights in the optional second input; or else their mean. */
    OP_COLLAPSE,
    /* Stream j becomes weight j times x, plus stream j of the optional old streams. If a matrix C
     * follows the weights, that second term is the sum over i of C[i][j] times stream i. */
    OP_EXPAND,

    /* These four are for latent and sparse attention, whose caches hold plain rows.
     *
     * The first keeps x in its state. Where a row of that stands for a block of positions, only the
     * block's last is kept. Its value holds nothing, and names the cache to later operations. */
    OP_STORE,
    /* The mean of x over its block of positions so far. The optional gates, plus the row of
     * weights[0] for their place in the block, weight each column by their softmax. With overlap, x
     * has two halves, and the mean is over the last block's first halves and this block's second.
     * Its recurrent state holds the running sums. */
    OP_POOL,
    /* The numbers of the best rows of a cache, in rising order, and then -1 for any that are
     * lacking. A row's score is the sum over the heads of relu(query . row), each perhaps with a
     * weight. Ties go to the earlier row, and only finished blocks count. */
    OP_INDEX,
    /* Attention to caches of rows, with optional sinks as in OP_ATTENTION. The keys may be the
     * values too, and a second part of the queries and keys may add to the scores. A query sees its
     * window, and then the finished blocks of the optional pooled cache. A selection from OP_INDEX
     * limits those blocks. With no pooled cache, it limits the positions to the blocks that it
     * names and the unfinished one. */
    OP_ROW_ATTENTION,

    /* OP_ATTENTION of queries alone, to a cache that another segment fills. It stores nothing. A
     * row sees the positions before its own, or `window` of them; at position 0 it sees that. */
    OP_LENT_ATTENTION,
    OP_KIND_COUNT,
};

/* The places of inputs. A kind that is not here has one, or two that are alike. */
enum { ATTENTION_QUERIES, ATTENTION_KEYS, ATTENTION_VALUES };
enum { EXPERTS_X, EXPERTS_ROUTES };
enum { MODULATE_X, MODULATE_GATE };
enum { DELTA_QUERIES, DELTA_KEYS, DELTA_VALUES, DELTA_BETAS, DELTA_ALPHAS };
enum { EXPAND_X, EXPAND_WEIGHTS, EXPAND_STREAMS };
enum { INDEX_QUERIES, INDEX_KEYS, INDEX_WEIGHTS };
enum { /* OP_ROW_ATTENTION's, after those of OP_ATTENTION */
       ATTENTION_ROTARY_QUERIES = ATTENTION_VALUES + 1,
       ATTENTION_ROTARY_KEYS,
       ATTENTION_POOLED,
       ATTENTION_SELECTION
};

/* The places of weights. In OP_GATE and OP_EXPERTS, an optional bias follows each matrix. */
enum { GATE_MATRIX = 0, UP_MATRIX = 2, DOWN_MATRIX = 4 };
enum { DELTA_RATES, DELTA_BIASES };
/* In those two and OP_MATMUL, a matrix may also have a scale, which multiplies its products before
 * the bias. That is a vector with one number, or with one for each expert. */
enum { FIRST_SCALE = 6 };
#define SCALE_OF(matrix) (FIRST_SCALE + (matrix) / 2)

enum modulation { MODULATE_SIGMOID, MODULATE_SILU };

/* Which queries see a key of OP_ATTENTION. */
enum audience {
    AUDIENCE_LATER,  /* its own, from its position on */
    AUDIENCE_SHARED, /* also other layers', so a key is not rounded to suit its own */
    AUDIENCE_ALL,    /* earlier ones too, among its sequence's consecutive rows of the step */
    AUDIENCE_COUNT,
};

struct part_rope {
    uint32_t index;            /* among the segment's ropes, whose head size does not count */
    uint32_t head_size, first; /* the first of each head's values that turns */
    uint32_t block;            /* a row turns by the first position of its block of so many */
    uint32_t is_inverse;
};

enum { MAX_OP_INPUTS = 7, MAX_OP_WEIGHTS = 9, MAX_OP_WORDS = 6 };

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
            float limit; /* if not 0, it replaces the activation's own */
        } gate;
        struct {
            uint32_t index;          /* among the segment's ropes */
            uint32_t follows_length; /* long rows take the next, which has other frequencies */
        } rope;
        struct {
            float scale;       /* of the scores */
            uint32_t window;   /* the positions that a query sees, or 0 for all */
            uint32_t audience; /* enum audience */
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
            float limit;       /* as a gate's */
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
            float floor; /* below 0, or 0 for none */
        } delta_net;
        struct {
            uint32_t gap; /* the positions between two taps */
        } convolve;
        struct {
            uint32_t n_groups;
        } grouped;
        struct routing biased_route;
        struct {
            float epsilon;
            uint32_t size, is_centred;
        } group_norm;
        struct {
            float factor;
        } scale;
        struct {
            float slope;
            uint32_t period;
        } temperature;
        struct activating activate;
        struct {
            uint32_t size;
        } dot;
        struct part_rope part_rope;
        struct {
            uint32_t n_streams;
            uint32_t n_iterations; /* these two are OP_STREAM_WEIGHTS's */
            float epsilon;
        } streams;
        struct {
            uint32_t ratio, overlaps;
        } pool;
        struct {
            uint32_t top_k;
        } index;
        struct {
            float scale;
            uint32_t window; /* or 0 */
            uint32_t block;  /* the positions that an entry of the selection stands for */
        } row_attention;
    };
};

/* What a back end can do, or an operation needs: a bit for each kind, and these. */
enum {
    FEATURE_FUSED_EXPERTS = OP_KIND_COUNT,
    FEATURE_SCALES,
    FEATURE_Q4_0_CACHE,
    FEATURE_MIXED_CACHE, /* its keys and values differ in format or in size */
    FEATURE_AUDIENCES,
    FEATURE_LIMITS,
    FEATURE_CHANNEL_DECAY,
    FEATURE_DILATION,
    FEATURE_COUNT,
};
#define FEATURE(number) (UINT64_C(1) << (number))
#define ALL_FEATURES (FEATURE(FEATURE_COUNT) - 1)
