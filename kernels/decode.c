#include "kernels/decode.h"

#include "kernels/blocks.h"
#include "kernels/half.h"

/* Defines decode_<name> from one_<name>. Copying the block frees the source of any alignment. */
#define DECODER(name, type, block_size)                                            \
    void decode_##name(const void *blocks, size_t n_blocks, float *out) {          \
        for (size_t i = 0; i < n_blocks; i++) {                                    \
            type block;                                                            \
            memcpy(&block, (const char *)blocks + i * sizeof block, sizeof block); \
            one_##name(&block, out + i * (block_size));                            \
        }                                                                          \
    }

static void one_f32(const float *value, float *out) {
    *out = *value;
}
static void one_f16(const uint16_t *value, float *out) {
    *out = half_to_float(*value);
}
static void one_bf16(const uint16_t *value, float *out) {
    *out = bfloat_to_float(*value);
}

static void small_block(const uint8_t *low, const uint8_t *high, int centre, float d, float m,
                        float *out) {
    for (int i = 0; i < 32; i++) {
        const int fifth = high ? high[i / 8] >> (i % 8) & 1 : 0;
        const int quant = (low[i % 16] >> (i / 16 * 4) & 15) | fifth << 4;
        out[i] = d * (float)(quant - centre) + m;
    }
}

static void one_q4_0(const struct block_q4_0 *b, float *out) {
    small_block(b->low, NULL, 8, half_to_float(b->d), 0, out);
}

static void one_q4_1(const struct block_q4_1 *b, float *out) {
    small_block(b->low, NULL, 0, half_to_float(b->d), half_to_float(b->m), out);
}

static void one_q5_0(const struct block_q5_0 *b, float *out) {
    small_block(b->low, b->high, 16, half_to_float(b->d), 0, out);
}

static void one_q5_1(const struct block_q5_1 *b, float *out) {
    small_block(b->low, b->high, 0, half_to_float(b->d), half_to_float(b->m), out);
}

static void one_q8_0(const struct block_q8_0 *b, float *out) {
    for (int i = 0; i < 32; i++)
        out[i] = half_to_float(b->d) * (float)b->quants[i];
}

static void k_block(const uint8_t *scales, const uint8_t *low, const uint8_t *high, float d,
                    float dmin, float *out) {
    for (int sub = 0; sub < 8; sub++) {
        const uint8_t *s = scales + sub % 4;
        const int scale = sub < 4 ? s[0] & 63 : (s[8] & 15) | (s[0] >> 6) << 4;
        const int minimum = sub < 4 ? s[4] & 63 : s[8] >> 4 | (s[4] >> 6) << 4;
        for (int i = 0; i < 32; i++) {
            const int fifth = high ? high[i] >> sub & 1 : 0;
            const int quant = (low[sub / 2 * 32 + i] >> (sub % 2 * 4) & 15) | fifth << 4;
            out[sub * 32 + i] = d * (float)scale * (float)quant - dmin * (float)minimum;
        }
    }
}

static void one_q4_k(const struct block_q4_k *b, float *out) {
    k_block(b->scales, b->low, NULL, half_to_float(b->d), half_to_float(b->dmin), out);
}

static void one_q5_k(const struct block_q5_k *b, float *out) {
    k_block(b->scales, b->low, b->high, half_to_float(b->d), half_to_float(b->dmin), out);
}

static void one_q6_k(const struct block_q6_k *b, float *out) {
    const float d = half_to_float(b->d);
    for (int i = 0; i < 256; i++) {
        const int half = i / 128, run = i % 128 / 32, scale = (int)b->scales[i / 16];
        const int low = b->low[half * 64 + i % 64] >> (run / 2 * 4) & 15;
        const int high = b->high[half * 32 + i % 32] >> (run * 2) & 3;
        out[i] = d * (float)scale * (float)((low | high << 4) - 32);
    }
}

DECODER(f32, float, 1)
DECODER(f16, uint16_t, 1)
DECODER(bf16, uint16_t, 1)
DECODER(q4_0, struct block_q4_0, 32)
DECODER(q4_1, struct block_q4_1, 32)
DECODER(q5_0, struct block_q5_0, 32)
DECODER(q5_1, struct block_q5_1, 32)
DECODER(q8_0, struct block_q8_0, 32)
DECODER(q4_k, struct block_q4_k, 256)
DECODER(q5_k, struct block_q5_k, 256)
DECODER(q6_k, struct block_q6_k, 256)
