#include "kernels/decode.h"

#include <math.h>

#include "kernels/blocks.h"
#include "kernels/codebooks.h"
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
    out->scales[0] = out->scales[1] = 1;
    out->minimums[0] = out->minimums[1] = 1;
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
        out->scales[2 * sub] = out->scales[2 * sub + 1] = scale;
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
        out->scales[sub] = b->scales[sub] & 15;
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
        out->scales[sub] = (nibble | top << 4) - 32;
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
        out->scales[run] = run < 8 ? s[0] & 63 : (s[8] & 15) | (s[0] >> 6) << 4;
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
    for (int sub = 0; sub < 16; sub++)
        out->scales[sub] = (int32_t)b->scales[sub];
    for (int run = 0; run < 8; run++)
        for (int i = 0; i < 32; i++) {
            const int low = b->low[run / 4 * 64 + run % 2 * 32 + i] >> (run / 2 % 2 * 4) & 15;
            const int high = bit_pair(b->high, run * 32 + i);
            out->quants[run * 32 + i] = (int8_t)((low | high << 4) - 32);
        }
}

/* Field `index` of those of `n_bits` that fill some bytes. */
static unsigned field_at(const uint8_t *bytes, size_t index, unsigned n_bits) {
    return bytes[index * n_bits / 8] >> (index * n_bits % 8) & ((1U << n_bits) - 1);
}

static uint32_t word_at(const uint8_t bytes[4]) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static unsigned with_parity(unsigned signs) {
    return (signs & 127) | (unsigned)__builtin_parity(signs & 127) << 7;
}

/* Eight weights of a block: their entries, their signs and their stored scale. */
struct eight {
    unsigned indices[2], signs, scale;
};

static void read_eight(const struct codebook *book, struct eight eight, size_t place,
                       struct expanded_block *out) {
    const int n_bits = 16 / book->n_weights;
    for (int i = 0; i < 8; i++) {
        const unsigned entry = book->entries[eight.indices[i / book->n_weights]];
        const int shift = i % 2 * 8 + i % book->n_weights / 2 * n_bits;
        out->quants[8 * place + i] =
            book->values[(eight.signs >> i & 1) << 3 | (entry >> shift & ((1U << n_bits) - 1))];
    }
    out->scales[place / 2] = (int32_t)(2 * eight.scale + 1);
}

static void read_iq1_s(const struct block_iq1_s *b, struct expanded_block *out) {
    no_minimums(b->d, out);
    out->d /= 8;
    for (size_t i = 0; i < 32; i++) {
        const unsigned high = b->high[i / 4];
        const struct eight eight = {.indices = {b->indices[i] | (high >> (i % 4 * 3) & 7) << 8},
                                    .signs = high >> 15 ? 255 : 0,
                                    .scale = high >> 12 & 7};
        read_eight(&codebook_iq1, eight, i, out);
    }
}

static void read_iq1_m(const struct block_iq1_m *b, struct expanded_block *out) {
    unsigned d = 0;
    for (int i = 0; i < 4; i++)
        d |= (unsigned)b->scales[i] >> 12 << (4 * i);
    no_minimums((uint16_t)d, out);
    out->d /= 8;
    for (size_t i = 0; i < 32; i++) {
        const unsigned high = field_at(b->high, i, 4);
        const struct eight eight = {.indices = {b->indices[i] | (high & 7) << 8},
                                    .signs = high >> 3 ? 255 : 0,
                                    .scale = b->scales[i / 8] >> (i / 2 % 4 * 3) & 7};
        read_eight(&codebook_iq1, eight, i, out);
    }
}

static void read_iq2_xxs(const struct block_iq2_xxs *b, struct expanded_block *out) {
    no_minimums(b->d, out);
    out->d /= 8;
    for (size_t i = 0; i < 32; i++) {
        const uint32_t word = word_at(b->subs[i / 4].signs_and_scale);
        const struct eight eight = {.indices = {b->subs[i / 4].indices[i % 4]},
                                    .signs = with_parity(word >> (i % 4 * 7)),
                                    .scale = word >> 28};
        read_eight(&codebook_iq2_xxs, eight, i, out);
    }
}

static void read_iq2_xs(const struct block_iq2_xs *b, struct expanded_block *out) {
    no_minimums(b->d, out);
    out->d /= 8;
    for (size_t i = 0; i < 32; i++) {
        const struct eight eight = {.indices = {b->codes[i] & 511},
                                    .signs = with_parity(b->codes[i] >> 9),
                                    .scale = field_at(b->scales, i / 2, 4)};
        read_eight(&codebook_iq2_xs, eight, i, out);
    }
}

static void read_iq2_s(const struct block_iq2_s *b, struct expanded_block *out) {
    no_minimums(b->d, out);
    out->d /= 8;
    for (size_t i = 0; i < 32; i++) {
        const struct eight eight = {.indices = {b->indices[i] | field_at(b->high, i, 2) << 8},
                                    .signs = b->signs[i],
                                    .scale = field_at(b->scales, i / 2, 4)};
        read_eight(&codebook_iq2_s, eight, i, out);
    }
}

static void read_iq3_xxs(const struct block_iq3_xxs *b, struct expanded_block *out) {
    no_minimums(b->d, out);
    out->d /= 4;
    for (size_t i = 0; i < 32; i++) {
        const uint32_t word = word_at(b->signs_and_scales[i / 4]);
        const struct eight eight = {.indices = {b->indices[2 * i], b->indices[2 * i + 1]},
                                    .signs = with_parity(word >> (i % 4 * 7)),
                                    .scale = word >> 28};
        read_eight(&codebook_iq3_xxs, eight, i, out);
    }
}

static void read_iq3_s(const struct block_iq3_s *b, struct expanded_block *out) {
    no_minimums(b->d, out);
    for (size_t i = 0; i < 32; i++) {
        struct eight eight = {.signs = b->signs[i], .scale = field_at(b->scales, i / 4, 4)};
        for (size_t j = 0; j < 2; j++)
            eight.indices[j] = b->indices[2 * i + j] | field_at(b->high, 2 * i + j, 1) << 8;
        read_eight(&codebook_iq3_s, eight, i, out);
    }
}

/* A scale is a whole number of the smallest, 2^-9. */
static void read_nvfp4(const struct block_nvfp4 *b, struct expanded_block *out) {
    no_minimums(0, out);
    out->d = 0x1p-10F;
    for (size_t sub = 0; sub < 4; sub++) {
        const int exponent = b->scales[sub] >> 3 & 15, mantissa = b->scales[sub] & 7;
        const int scale = exponent ? (8 + mantissa) << (exponent - 1) : mantissa;
        out->scales[sub] = b->scales[sub] == 0x7F ? 0 : scale;
        for (size_t i = 0; i < 16; i++)
            out->quants[16 * sub + i] = mxfp4_values[b->low[8 * sub + i % 8] >> (i / 8 * 4) & 15];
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
DEFINE_QUANTISED(iq1_s, 256)
DEFINE_QUANTISED(iq1_m, 256)
DEFINE_QUANTISED(iq2_xxs, 256)
DEFINE_QUANTISED(iq2_xs, 256)
DEFINE_QUANTISED(iq2_s, 256)
DEFINE_QUANTISED(iq3_xxs, 256)
DEFINE_QUANTISED(iq3_s, 256)
DEFINE_QUANTISED(nvfp4, 64)
