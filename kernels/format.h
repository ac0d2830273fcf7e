/* Tensor formats: one row of traits for each type that a GGUF file can hold. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* GGUF's own numbers, for the formats that have kernels. */
enum format_id {
    FORMAT_F32 = 0,
    FORMAT_F16 = 1,
    FORMAT_Q4_0 = 2,
    FORMAT_Q4_1 = 3,
    FORMAT_Q5_0 = 6,
    FORMAT_Q5_1 = 7,
    FORMAT_Q8_0 = 8,
    FORMAT_Q2_K = 10,
    FORMAT_Q3_K = 11,
    FORMAT_Q4_K = 12,
    FORMAT_Q5_K = 13,
    FORMAT_Q6_K = 14,
    FORMAT_IQ2_XXS = 16,
    FORMAT_IQ2_XS = 17,
    FORMAT_IQ3_XXS = 18,
    FORMAT_IQ1_S = 19,
    FORMAT_IQ4_NL = 20,
    FORMAT_IQ3_S = 21,
    FORMAT_IQ2_S = 22,
    FORMAT_IQ4_XS = 23,
    FORMAT_IQ1_M = 29,
    FORMAT_BF16 = 30,
    FORMAT_MXFP4 = 39,
    FORMAT_NVFP4 = 40,
    FORMAT_ID_LIMIT = 43,
};

/* clang-format off */
#define FOR_EACH_FLOAT_FORMAT(X) X(F32) X(F16) X(BF16)
#define FOR_EACH_STREAMED_FORMAT(X) \
    X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(Q8_0) X(IQ4_NL) X(MXFP4) \
    X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K) X(IQ4_XS)
#define FOR_EACH_PANEL_FORMAT(X) \
    X(IQ1_S) X(IQ1_M) X(IQ2_XXS) X(IQ2_XS) X(IQ2_S) X(IQ3_XXS) X(IQ3_S) X(NVFP4)
#define FOR_EACH_RUNNABLE_FORMAT(X) \
    FOR_EACH_FLOAT_FORMAT(X) FOR_EACH_STREAMED_FORMAT(X) FOR_EACH_PANEL_FORMAT(X)
/* clang-format on */

enum { MAX_BLOCK_SIZE = 256, EXPANDED_RUN = 16 };

/* Any quantised block, in one form. With r = i / EXPANDED_RUN, weight i is
 * d scales[r] quants[i] - dmin minimums[r]. */
struct expanded_block {
    float d, dmin;
    int32_t scales[MAX_BLOCK_SIZE / EXPANDED_RUN];
    int8_t minimums[MAX_BLOCK_SIZE / EXPANDED_RUN];
    int8_t quants[MAX_BLOCK_SIZE];
};

/* How a block divides into the fields that packed.h interleaves. */
struct block_fields {
    uint8_t n_halves;    /* 16-bit fields; the rest is 32-bit words */
    bool halves_last;    /* they follow the words */
    bool has_exponent;   /* one byte comes before the words */
    bool has_fifth_bits; /* the first word holds one bit of each of 32 weights */
    uint8_t folded_bits; /* of a quant, if they are packed as folded.h says; else 0 */
};

struct format {
    const char *name;
    uint32_t block_size, block_bytes;
    /* Blocks as a file holds them, at any alignment, to floats. NULL where there are no kernels. */
    void (*decode)(const void *blocks, size_t n_blocks, float *out);
    void (*expand)(const void *block, struct expanded_block *out); /* for quantised formats */
    struct block_fields fields;
    /* If not 0, a product scales its sum over each so many weights as a float, not an integer. */
    uint32_t float_sub_size;
};

const struct format *format_get(uint32_t id); /* NULL for a number that GGUF does not define */
uint32_t format_id(const struct format *format);

static inline bool format_is_runnable(const struct format *format) {
    return format->decode;
}
static inline bool format_is_quantised(const struct format *format) {
    return format->block_size > 1;
}

/* `n_values` is a multiple of the block size. */
static inline size_t format_bytes(const struct format *format, size_t n_values) {
    return n_values / format->block_size * format->block_bytes;
}

/* "F32, F16, Q4_0, ...": the formats that have kernels, for messages. */
struct format_names {
    char text[256];
};
struct format_names format_runnable_names(void);
