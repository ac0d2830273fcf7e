/* Seeded numbers and weights for tests. Any number is a valid state. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "kernels/format.h"
#include "kernels/half.h"

static inline uint32_t random_next(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 32);
}

static inline uint32_t random_below(uint64_t *state, uint32_t limit) {
    return (uint32_t)((uint64_t)random_next(state) * limit >> 32);
}

/* In [-1, 1). */
static inline float random_float(uint64_t *state) {
    return (float)(random_next(state) >> 8) * 0x1p-23F - 1;
}

static inline void random_floats(uint64_t *state, float *out, size_t n, float scale) {
    for (size_t i = 0; i < n; i++)
        out[i] = random_float(state) * scale;
}

/* Finite weights as a file holds them, of magnitudes up to about `scale`. Every byte of a quantised
 * block but its scale is `fill`, or random if that is negative. NVFP4's scales count as such bytes,
 * since all of them are finite. */
static inline void random_weights(uint64_t *state, const struct format *format, size_t n_values,
                                  float scale, int fill, void *out) {
    const uint32_t id = format_id(format);
    const float range = id == FORMAT_Q6_K || id == FORMAT_IQ4_XS                        ? 4096.0F
                        : id == FORMAT_Q2_K || id == FORMAT_Q3_K || id == FORMAT_IQ4_NL ? 128.0F
                        : format->block_size == 256                                     ? 1024.0F
                        : id == FORMAT_Q8_0                                             ? 128.0F
                        : format->block_size == 32                                      ? 16.0F
                                                                                        : 1.0F;
    const size_t half_bytes = (size_t)2 * format->fields.n_halves;
    uint8_t *block = out;
    for (size_t n = 0; n < n_values; n += format->block_size, block += format->block_bytes) {
        for (size_t i = 0; i < format->block_bytes; i++)
            block[i] = (uint8_t)(fill < 0 ? random_next(state) : (uint32_t)fill);
        if (id == FORMAT_F32)
            memcpy(block, &(float){random_float(state) * scale}, sizeof(float));
        if (format->fields.has_exponent)
            block[0] = (uint8_t)(128 + ilogbf(scale / range) - (int)random_below(state, 3));
        if (id == FORMAT_IQ1_M) { /* its scale is in the top nibbles of its last four halves */
            unsigned d = half_from_float(random_float(state) * scale / range);
            for (size_t i = 49; i < format->block_bytes; i += 2, d >>= 4)
                block[i] = (uint8_t)((block[i] & 15) | (d & 15) << 4);
        }
        uint8_t *halves =
            block + (format->fields.halves_last ? format->block_bytes - half_bytes : 0);
        for (size_t i = 0; i < half_bytes; i += 2) {
            const float value = random_float(state) * scale / range;
            const uint16_t half =
                id == FORMAT_BF16 ? bfloat_from_float(value) : half_from_float(value);
            memcpy(halves + i, &half, sizeof half);
        }
    }
}
