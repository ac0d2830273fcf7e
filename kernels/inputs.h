/* Activations as a matrix product reads them: int8 blocks of 256 for weights in such blocks, and of
 * 32 for other quantised weights, or else plain floats. An activation is d * quants[i], with quants
 * in [-127, 127]. */
#pragma once

#include <math.h>
#include <stdlib.h>

#include "kernels/format.h"

enum input_kind { INPUT_32, INPUT_256, INPUT_FLOAT, N_QUANTISED_INPUTS = INPUT_FLOAT };

struct input_32 {
    int8_t quants[32];
    float d;
    int32_t sum;
};

struct input_256 {
    int8_t quants[256];
    int16_t sums[8]; /* of each 32 */
    /* For each 16: -32 times their sum, and the same for those at 0 and 1 modulo 4 and the rest. */
    int32_t centres[16];
    int16_t half_centres[16][2];
    float d;
    uint16_t large_sixteens; /* a bit for each 16 */
    uint16_t mildness;
};

/* A block is mild if no weights can take a sub-block's products with it out of int16. Nearly all
 * blocks are, since few quants come near the largest. */
enum mildness {
    MILD_SIXTEENS = 1,   /* for 16 weights from -32 to 31, and so for 32 from 0 to 15 */
    MILD_THIRTY_TWOS = 2 /* for 32 weights from 0 to 31, which at worst meet those of one sign */
};
enum { MILD_SUM_OF_MAGNITUDES = INT16_MAX / 32, MILD_SUM_OF_ONE_SIGN = INT16_MAX / 31 };

static inline uint16_t input_mildness(const int8_t quants[256]) {
    uint16_t mildness = MILD_SIXTEENS | MILD_THIRTY_TWOS;
    for (size_t first = 0; first < 256; first += 32) {
        int low = 0, high = 0, sum = 0;
        for (size_t i = first; i < first + 16; i++) {
            low += abs(quants[i]);
            high += abs(quants[i + 16]);
            sum += quants[i] + quants[i + 16];
        }
        if (low > MILD_SUM_OF_MAGNITUDES || high > MILD_SUM_OF_MAGNITUDES)
            mildness &= ~MILD_SIXTEENS;
        if (low + high + abs(sum) > 2 * MILD_SUM_OF_ONE_SIGN)
            mildness &= ~MILD_THIRTY_TWOS;
    }
    return mildness;
}

/* IQ2's weights are so large that too few whole blocks would be mild for them. So each 16
 * activations are marked as large if such weights could take their products out of int16. */
enum { LARGEST_IQ2_WEIGHT = 43, IQ2_SUM_OF_MAGNITUDES = INT16_MAX / LARGEST_IQ2_WEIGHT };

static inline uint16_t input_large_sixteens(const int8_t quants[256]) {
    unsigned large = 0;
    for (size_t sixteen = 0; sixteen < 16; sixteen++) {
        int sum = 0;
        for (size_t i = 0; i < 16; i++)
            sum += abs(quants[16 * sixteen + i]);
        large |= (unsigned)(sum > IQ2_SUM_OF_MAGNITUDES) << sixteen;
    }
    return (uint16_t)large;
}

/* For the prompt kernel that multiplies 16-bit integers. In each 32 columns, column i is the lower
 * half of a pair and column i + 16 the upper. A row's last block is padded with zeros. */
enum { PAIR_BLOCK_SIZE = 128 };
struct input_pairs {
    int32_t pairs[PAIR_BLOCK_SIZE / 2];
    float d;
};

static inline size_t input_pairs_row_bytes(size_t n_cols) {
    return (n_cols + PAIR_BLOCK_SIZE - 1) / PAIR_BLOCK_SIZE * sizeof(struct input_pairs);
}

static inline enum input_kind input_kind_for(const struct format *weights) {
    return weights->block_size == 256     ? INPUT_256
           : format_is_quantised(weights) ? INPUT_32
                                          : INPUT_FLOAT;
}

static inline size_t input_row_bytes(enum input_kind kind, size_t n_cols) {
    if (kind == INPUT_32)
        return n_cols / 32 * sizeof(struct input_32);
    return kind == INPUT_256 ? n_cols / 256 * sizeof(struct input_256) : n_cols * sizeof(float);
}

/* What a block's activations are multiplied by before rounding, given their largest magnitude. It
 * is 0 where the quants must all be 0; an infinity or NaN then travels on in `d`. */
static inline float input_multiplier(float largest) {
    return largest > 1e-30F && largest < INFINITY ? 127 / largest : 0;
}
