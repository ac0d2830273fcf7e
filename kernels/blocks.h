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
