/* The codebooks of the IQ1, IQ2 and IQ3 formats. They are constants of those formats, which are the
 * work of llama.cpp and its contributors.
 *
 * An entry has a field for each of its weights: eight of 2 bits, or four of 4. The even weights
 * lie in its low byte and the odd ones in its high byte, which is the order that
 * simd/codebook_blocks.c spreads in the fewest instructions. */
#pragma once

#include <stdint.h>

struct codebook {
    const uint16_t *entries;
    int n_entries, n_weights;
    int8_t values[16]; /* by 8 times a weight's sign bit, plus its field */
};

extern const uint16_t iq1_entries[2048], iq2_xxs_entries[256], iq2_xs_entries[512],
    iq2_s_entries[1024], iq3_xxs_entries[256], iq3_s_entries[512];

/* Beside a field of 2 bits, the next bit does not count. IQ1's values are in eighths, and its sign
 * is only that of the offset. */
#define IQ1_VALUES \
    { -7, 1, 9, 0, -7, 1, 9, 0, -9, -1, 7, 0, -9, -1, 7, 0 }
#define IQ2_VALUES \
    { 8, 25, 43, 0, 8, 25, 43, 0, -8, -25, -43, 0, -8, -25, -43, 0 }
#define IQ3_XXS_VALUES \
    { 4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62 }
#define IQ3_S_VALUES \
    { 1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15 }

static const struct codebook codebook_iq1 = {iq1_entries, 2048, 8, IQ1_VALUES};
static const struct codebook codebook_iq2_xxs = {iq2_xxs_entries, 256, 8, IQ2_VALUES};
static const struct codebook codebook_iq2_xs = {iq2_xs_entries, 512, 8, IQ2_VALUES};
static const struct codebook codebook_iq2_s = {iq2_s_entries, 1024, 8, IQ2_VALUES};
static const struct codebook codebook_iq3_xxs = {iq3_xxs_entries, 256, 4, IQ3_XXS_VALUES};
static const struct codebook codebook_iq3_s = {iq3_s_entries, 512, 4, IQ3_S_VALUES};
