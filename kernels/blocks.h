/* The quantised blocks of a GGUF file, byte for byte. `d`, `dmin` and `m` are half floats. */
#pragma once

#include <stdint.h>

/* In the blocks of 32, weights 0-15 are the low nibbles and 16-31 the high ones, and bit i of
 * `high` is the fifth bit of weight i. */
struct block_q4_0 { /* d (q - 8) */
    uint16_t d;
    uint8_t low[16];
};

struct block_q4_1 { /* d q + m */
    uint16_t d, m;
    uint8_t low[16];
};

struct block_q5_0 { /* d (q - 16) */
    uint16_t d;
    uint8_t high[4], low[16];
};

struct block_q5_1 { /* d q + m */
    uint16_t d, m;
    uint8_t high[4], low[16];
};

struct block_q8_0 { /* d q */
    uint16_t d;
    int8_t quants[32];
};

/* The nibbles of these two index a table. */
#define IQ4_VALUES \
    { -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113 }
#define MXFP4_VALUES \
    { 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12 }

struct block_iq4_nl { /* d IQ4_VALUES[q] */
    uint16_t d;
    uint8_t low[16];
};

struct block_mxfp4 { /* 2^(exponent - 128) MXFP4_VALUES[q] */
    uint8_t exponent, low[16];
};

/* Sixteen sub-blocks of 16: d scale q - dmin minimum, with the scale in a byte's low nibble and the
 * minimum in its high one. Each half of the block has 32 bytes of `low`, whose four bit pairs serve
 * four runs of 32 weights. */
struct block_q2_k {
    uint8_t scales[16], low[64];
    uint16_t d, dmin;
};

/* Sixteen sub-blocks of 16: d (scale - 32) (q - 4). `low` is as in Q2_K, and bit r of `high` is the
 * third bit in run r. Eight bytes hold the scales' low nibbles, and four their top bit pairs. */
struct block_q3_k {
    uint8_t high[32], low[64], scales[12];
    uint16_t d;
};

/* Eight sub-blocks of 32, each laid out as in IQ4_NL: d (scale - 32) IQ4_VALUES[q]. */
struct block_iq4_xs {
    uint16_t d, scale_tops; /* two bits of each scale */
    uint8_t scale_nibbles[4], low[128];
};

/* Eight sub-blocks of 32, each with a 6-bit scale and minimum: d scale q - dmin minimum. Each 32
 * bytes of `low` hold an even sub-block in their low nibbles and the next in their high ones. */
struct block_q4_k {
    uint16_t d, dmin;
    uint8_t scales[12], low[128];
};

/* The same, with the fifth bit of sub-block s in bit s of each byte of `high`. */
struct block_q5_k {
    uint16_t d, dmin;
    uint8_t scales[12], high[32], low[128];
};

/* Sixteen sub-blocks of 16: d scale (q - 32). Each half of the block has 64 bytes of `low`, low
 * nibbles first, and 32 of `high`, whose four bit pairs serve four runs of 32 weights. */
struct block_q6_k {
    uint8_t low[128], high[64];
    int8_t scales[16];
    uint16_t d;
};

/* The next seven take their weights from a codebook (codebooks.h), eight or four for an index. A
 * stored scale s stands for 2 s + 1. Each eight weights have eight sign bits, or only seven, and
 * the eighth then makes their number even. Narrow fields fill a word from its low end. */

/* d scale value / 8. Each 32 weights have a word of `high`: three more bits for each index, three
 * of scale, and the sign of their offset. */
struct block_iq1_s {
    uint16_t d;
    uint8_t indices[32];
    uint16_t high[8];
};

/* The same, but each index has a nibble of `high`, with its three more bits and its sign. A word of
 * `scales` has three bits for each 16 weights, and then a nibble of d. */
struct block_iq1_m {
    uint8_t indices[32], high[16];
    uint16_t scales[4];
};

/* d scale value / 8. Each 32 weights have four indices, four times seven signs, and a scale. */
struct block_iq2_xxs {
    uint16_t d;
    struct {
        uint8_t indices[4], signs_and_scale[4];
    } subs[8];
};

/* d scale value / 8. A code is an index of 9 bits and seven signs. Each 16 weights have a scale. */
struct block_iq2_xs {
    uint16_t d, codes[32];
    uint8_t scales[8];
};

/* The same, with two more bits of each index in `high`. */
struct block_iq2_s {
    uint16_t d;
    uint8_t indices[32], signs[32], high[8], scales[8];
};

/* d scale value / 4, with signs and scales as in IQ2_XXS. */
struct block_iq3_xxs {
    uint16_t d;
    uint8_t indices[64], signs_and_scales[8][4];
};

/* d scale value. `high` has one more bit of each index, and each 32 weights have a scale. */
struct block_iq3_s {
    uint16_t d;
    uint8_t indices[64], high[8], signs[32], scales[4];
};

/* Four sub-blocks of 16, each with its first eight weights in the low nibbles:
 * scale MXFP4_VALUES[q] / 2. A scale is an unsigned E4M3 float, whose NaN counts as 0. */
struct block_nvfp4 {
    uint8_t scales[4], low[32];
};
