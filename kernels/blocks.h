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
