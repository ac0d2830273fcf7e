/* Attention in 16-bit integers, whose dot product does twice the work of a float multiply-add.
 * Integer sums are exact, so tiles of any shape give the same bits.
 *
 * Rows and queries are scaled to a length just under the root of 2^31, so by Cauchy-Schwarz no
 * score can overflow. Rounding moves 512 values by 1.4e-4 of their length, and F16 by 2e-4.
 *
 * Values are added a chunk of rows at a time. A row's step is folded into its weight, and a head's
 * weights are scaled as far as the rows' peaks allow. It is their running sum that is rounded, so
 * many small weights beside a large one are not lost.
 *
 * Heads come in groups of GROUP_ROWS, with a lane for each. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "kernels/packed.h"

enum { SHORT_BLOCK = 32, SHORT_CHUNK = 128 };

#define SHORT_LENGTH 46300.0F
#define SHORT_MOST 32760.0F
#define SHORT_MOST_SUM 2.13e9F /* short of 2^31 by more than rounding can add */
/* Adding this leaves the nearest integer in a float's lowest bits. */
#define SHORT_ROUNDER 0x1.8p23F
/* These two keep the products clear of subnormal numbers, which are slow. */
#define SHORT_LEAST_STEP 0x1p-50F
#define SHORT_LEAST_EXPONENT (-40.0F)

struct short_row {
    float step;       /* what 1 stands for; NaN if the row is not finite */
    float peak;       /* no value is larger in magnitude */
    uint32_t pairs[]; /* values i and i + 16 of each block. Zeros fill the last block. */
};

static inline size_t short_n_pairs(size_t size) {
    return (size + SHORT_BLOCK - 1) / SHORT_BLOCK * (SHORT_BLOCK / 2);
}

static inline size_t short_row_bytes(size_t size) {
    return sizeof(struct short_row) + short_n_pairs(size) * sizeof(uint32_t);
}

/* Sets the step and the peak, and returns what to multiply the values by. */
static inline float short_row_start(struct short_row *row, float sum_of_squares, float largest) {
    const float by_length = sqrtf(sum_of_squares) * (1 / SHORT_LENGTH);
    const float by_largest = largest * (1 / SHORT_MOST);
    const float step = by_length > by_largest ? by_length : by_largest;
    row->step = !isfinite(sum_of_squares) ? NAN : step > SHORT_LEAST_STEP ? step : SHORT_LEAST_STEP;
    row->peak = largest + row->step;
    return 1 / row->step;
}

/* A group's scores for a chunk. The further rows are for tiles that reach past its end. */
typedef float short_scores[SHORT_CHUNK + 8][GROUP_ROWS];

/* Cache lines to fetch during a call, at an even pace. */
struct short_lines {
    const void *const *lines;
    size_t count;
};

/* scores[group][row][lane] = query . row */
struct short_scoring {
    const uint32_t *queries; /* [group][pair][lane] */
    const float *steps;      /* of the queries */
    size_t n_groups, n_pairs;
    const void *const *rows; /* each a struct short_row */
    size_t n_rows;           /* from 1 to SHORT_CHUNK, here and below */
    short_scores *scores;
    bool accumulate;
    struct short_lines ahead;
};

/* A group's softmax, which carries on from chunk to chunk. */
struct short_softmax {
    uint32_t weights[SHORT_CHUNK / 2][GROUP_ROWS]; /* of rows 2i and 2i + 1 of the latest chunk */
    float steps[GROUP_ROWS];                       /* of those */
    float keeps[GROUP_ROWS];                       /* the factor of the earlier chunks' sums */
    float largest[GROUP_ROWS], totals[GROUP_ROWS]; /* at first -infinity and 0 */
};

struct short_weighing {
    short_scores *scores; /* these are overwritten */
    float scale;
    size_t n_groups;
    const void *const *values;
    size_t n_rows;
    struct short_softmax *softmax;
};

/* sums[head] = keep * sums[head] + the chunk's values, weighted */
struct short_summing {
    const struct short_softmax *softmax;
    size_t n_heads;
    const void *const *values;
    size_t n_rows, size;
    float *sums;
    size_t stride;   /* in floats */
    bool accumulate; /* otherwise there are no earlier sums */
    struct short_lines ahead;
};

/* ranks[row] = the sum over the heads of weight * relu(score) */
struct short_ranking {
    short_scores *scores;
    const float *weights; /* for whole groups */
    size_t n_groups, n_rows;
    float *ranks;
};

struct short_kernels {
    void (*round)(const float *x, size_t size, struct short_row *row); /* a multiple of 16 */
    /* A row of up to 16 blocks of Q8_0 or Q4_0, as floats. */
    void (*decode)(const struct format *format, const void *blocks, size_t size, float *out);
    void (*score)(const struct short_scoring *scoring);
    void (*weigh)(const struct short_weighing *weighing);
    void (*sum)(const struct short_summing *summing);
    void (*rank)(const struct short_ranking *ranking);
};
