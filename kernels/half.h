/* IEEE half precision and bfloat16, in plain C. Narrowing rounds to the nearest even value. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float half_to_float(uint16_t half) {
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7FFFU;
    if (rest >= 0x7C00)
        return float_from_bits(sign | 0x7F800000 | rest << 13);
    if (rest >= 0x0400)
        return float_from_bits(sign | ((rest << 13) + (112U << 23)));
    return float_from_bits(sign | float_bits((float)rest * 0x1p-24F));
}

static inline uint16_t half_from_float(float value) {
    const uint32_t sign = float_bits(value) >> 16 & 0x8000, rest = float_bits(value) & 0x7FFFFFFF;
    if (rest > 0x7F800000)
        return (uint16_t)(sign | 0x7E00 | (rest >> 13 & 0x3FF));
    if (rest >= 0x477FF000) /* 65520 and above */
        return (uint16_t)(sign | 0x7C00);
    if (rest < 113U << 23) /* adding 0.5 leaves a subnormal's bits at the bottom, rounded */
        return (uint16_t)(sign | (float_bits(float_from_bits(rest) + 0.5F) - float_bits(0.5F)));
    return (uint16_t)(sign | (rest - (112U << 23) + 0xFFF + (rest >> 13 & 1)) >> 13);
}

static inline float bfloat_to_float(uint16_t bfloat) {
    return float_from_bits((uint32_t)bfloat << 16);
}

static inline uint16_t bfloat_from_float(float value) {
    const uint32_t bits = float_bits(value);
    if ((bits & 0x7FFFFFFF) > 0x7F800000)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}
