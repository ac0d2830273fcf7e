#include "kernels/decode.h"

#include <math.h>

#include "kernels/blocks.h"
#include "kernels/half.h"

static uint16_t half_at(const void *halves, size_t index) {
    uint16_t half;
    memcpy(&half, (const char *)halves + index * sizeof half, sizeof half);
    return half;
}

void decode_f32(const void *blocks, size_t n_blocks, float *out) {
    memcpy(out, blocks, n_blocks * sizeof *out);
}

void decode_f16(const void *blocks, size_t n_blocks, float *out) {
    for (size_t i = 0; i < n_blocks; i++)
        out[i] = half_to_float(half_at(blocks, i));
}

void decode_bf16(const void *blocks, size_t n_blocks, float *out) {
    for (size_t i = 0; i < n_blocks; i++)
        out[i] = bfloat_to_float(half_at(blocks, i));
}

static void small_scales(uint16_t d, float m, struct expanded_block *out) {
    out->d = half_to_float(d);
    out->dmin = 0 - m;
    out->scales[0] = out->scales[1] = out->minimums[0] = out->minimums[1] = 1;
}

static void small_quants(const uint8_t *low, const uint8_t *high, int centre, int8_t *quants) {
    for (int i = 0; i < 32; i++) {
        const int fifth = high ? high[i / 8] >> (i % 8) & 1 : 0;
        quants[i] = (int8_t)(((low[i % 16] >> (i / 16 * 4) & 15) | fifth << 4) - centre);
    }
}

static void read_q4_0(const struct block_q4_0 *b, struct expanded_block *out) {
    small_scales(b->d, 0, out);
    small_quants(b->low, NULL, 8, out->quants);
}

static void read_q4_1(const struct block_q4_1 *b, struct expanded_block *out) {
    small_scales(b->d, half_to_float(b->m), out);
    small_quants(b->low, NULL, 0, out->quants);
}

static void read_q5_0(const struct block_q5_0 *b, struct expanded_block *out) {
    small_scales(b->d, 0, out);
    small_quants(b->low, b->high, 16, out->quants);
}

static void read_q5_1(const struct block_q5_1 *b, struct expanded_block *out) {
    small_scales(b->d, half_to_float(b->m), out);
    small_quants(b->low, b->high, 0, out->quants);
}

static void read_q8_0(const struct block_q8_0 *b, struct expanded_block *out) {
    small_scales(b->d, 0, out);
    memcpy(out->quants, b->quants, sizeof b->quants);
}

static const int8_t iq4_values[16] = IQ4_VALUES, mxfp4_values[16] = MXFP4_VALUES;

static void table_quants(const uint8_t *low, const int8_t *table, int8_t *quants) {
    small_quants(low, NULL, 0, quants);
    for (int i = 0; i < 32; i++)
        quants[i] = table[quants[i]];
}

static void read_iq4_nl(const struct block_iq4_nl *b, struct expanded_block *out) {
    small_scales(b->d, 0, out);
    table_quants(b->low, iq4_values, out->quants);
}

static void read_mxfp4(const struct block_mxfp4 *b, struct expanded_block *out) {
    small_scales(0, 0, out);
    out->d = ldexpf(1, b->exponent - 128);
    table_quants(b->low, mxfp4_values, out->quants);
}

static void no_minimums(uint16_t d, struct expanded_block *out) {
    out->d = half_to_float(d);
    out->dmin = 0;
    memset(out->minimums, 0, sizeof out->minimums);
}

static void read_iq4_xs(const struct block_iq4_xs *b, struct expanded_block *out) {
    no_minimums(b->d, out);
    for (size_t sub = 0; sub < 8; sub++) {
        const int nibble = b->scale_nibbles[sub / 2] >> (sub % 2 * 4) & 15;
        const int scale = (nibble | (b->scale_tops >> (2 * sub) & 3) << 4) - 32;
        out->scales[2 * sub] = out->scales[2 * sub + 1] = (int8_t)scale;
        table_quants(b->low + 16 * sub, iq4_values, out->quants + 32 * sub);
    }
}

static int bit_pair(const uint8_t *pairs, int i) {
    return pairs[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3;
}

static void read_q2_k(const struct block_q2_k *b, struct expanded_block *out) {
    out->d = half_to_float(b->d);
    out->dmin = half_to_float(b->dmin);
    for (int sub = 0; sub < 16; sub++) {
        out->scales[sub] = (int8_t)(b->scales[sub] & 15);
        out->minimums[sub] = (int8_t)(b->scales[sub] >> 4);
    }
    for (int i = 0; i < 256; i++)
        out->quants[i] = (int8_t)bit_pair(b->low, i);
}

static void read_q3_k(const struct block_q3_k *b, struct expanded_block *out) {
    no_minimums(b->d, out);
    for (int sub = 0; sub < 16; sub++) {
        const int nibble = b->scales[sub % 8] >> (sub / 8 * 4) & 15;
        const int top = b->scales[8 + sub % 4] >> (sub / 4 * 2) & 3;
        out->scales[sub] = (int8_t)((nibble | top << 4) - 32);
    }
    for (int i = 0; i < 256; i++)
        out->quants[i] =
            (int8_t)((bit_pair(b->low, i) | (b->high[i % 32] >> (i / 32) & 1) << 2) - 4);
}

static void k_scales(uint16_t d, uint16_t dmin, const uint8_t *scales, struct expanded_block *out) {
    out->d = half_to_float(d);
    out->dmin = half_to_float(dmin);
    for (int run = 0; run < 16; run++) {
        const uint8_t *s = scales + run / 2 % 4;
        out->scales[run] = (int8_t)(run < 8 ? s[0] & 63 : (s[8] & 15) | (s[0] >> 6) << 4);
        out->minimums[run] = (int8_t)(run < 8 ? s[4] & 63 : s[8] >> 4 | (s[4] >> 6) << 4);
    }
}

static void k_quants(const uint8_t *low, const uint8_t *high, int8_t *quants) {
    for (int sub = 0; sub < 8; sub++)
        for (int i = 0; i < 32; i++) {
            const int fifth = high ? high[i] >> sub & 1 : 0;
            *quants++ = (int8_t)((low[sub / 2 * 32 + i] >> (sub % 2 * 4) & 15) | fifth << 4);
        }
}

static void read_q4_k(const struct block_q4_k *b, struct expanded_block *out) {
    k_scales(b->d, b->dmin, b->scales, out);
    k_quants(b->low, NULL, out->quants);
}

static void read_q5_k(const struct block_q5_k *b, struct expanded_block *out) {
    k_scales(b->d, b->dmin, b->scales, out);
    k_quants(b->low, b->high, out->quants);
}

static void read_q6_k(const struct block_q6_k *b, struct expanded_block *out) {
    no_minimums(b->d, out);
    memcpy(out->scales, b->scales, sizeof b->scales);
    for (int run = 0; run < 8; run++)
        for (int i = 0; i < 32; i++) {
            const int low = b->low[run / 4 * 64 + run % 2 * 32 + i] >> (run / 2 % 2 * 4) & 15;
            const int high = bit_pair(b->high, run * 32 + i);
            out->quants[run * 32 + i] = (int8_t)((low | high << 4) - 32);
        }
}

static void expanded_to_floats(const struct expanded_block *b, size_t block_size, float *out) {
    for (size_t run = 0; run < block_size / EXPANDED_RUN; run++) {
        const float scale = b->d * (float)b->scales[run];
        const float minimum = b->dmin * (float)b->minimums[run];
        for (size_t i = run * EXPANDED_RUN; i < (run + 1) * EXPANDED_RUN; i++)
            out[i] = scale * (float)b->quants[i] - minimum;
    }
}

/* Copying the block frees the source of any alignment. */
#define DEFINE_QUANTISED(name, block_size)                                                    \
    void expand_##name(const void *block, struct expanded_block *out) {                       \
        struct block_##name aligned;                                                          \
        memcpy(&aligned, block, sizeof aligned);                                              \
        read_##name(&aligned, out);                                                           \
    }                                                                                         \
    void decode_##name(const void *blocks, size_t n_blocks, float *out) {                     \
        for (size_t i = 0; i < n_blocks; i++) {                                               \
            struct expanded_block expanded;                                                   \
            expand_##name((const char *)blocks + i * sizeof(struct block_##name), &expanded); \
            expanded_to_floats(&expanded, block_size, out + i * (block_size));                \
        }                                                                                     \
    }

DEFINE_QUANTISED(q4_0, 32)
DEFINE_QUANTISED(q4_1, 32)
DEFINE_QUANTISED(q5_0, 32)
DEFINE_QUANTISED(q5_1, 32)
DEFINE_QUANTISED(q8_0, 32)
DEFINE_QUANTISED(iq4_nl, 32)
DEFINE_QUANTISED(mxfp4, 32)
DEFINE_QUANTISED(q2_k, 256)
DEFINE_QUANTISED(q3_k, 256)
DEFINE_QUANTISED(iq4_xs, 256)
DEFINE_QUANTISED(q4_k, 256)
DEFINE_QUANTISED(q5_k, 256)
DEFINE_QUANTISED(q6_k, 256)
