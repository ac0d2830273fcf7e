/* There are no branches, so that the compiler makes vector loops of these. */
#include "kernels/narrow.h"

#include "kernels/half.h"

enum {
    DROPPED_BITS = 14,
    SMALLEST = 1 << 9,
    INFINITE = 63 << 9,
    REBIAS = (127 - 31) << 9,
    WIDE_INFINITE = 0x7F800000,
};

static inline uint32_t narrowed(float value) {
    const uint32_t bits = float_bits(value), rest = bits & 0x7FFFFFFF;
    const uint32_t nudge = (1 << (DROPPED_BITS - 1)) - 1 + (rest >> DROPPED_BITS & 1);
    int32_t size = (int32_t)((rest + nudge) >> DROPPED_BITS) - REBIAS;
    size = size < SMALLEST ? 0 : size;
    size = size > INFINITE ? INFINITE : size;
    return (bits >> 16 & 0x8000) | (uint32_t)size | ((int32_t)rest > WIDE_INFINITE) << 8;
}

static inline float widened(uint32_t narrow) {
    const int32_t size = (int32_t)(narrow & 0x7FFF);
    int32_t rest = (size + REBIAS) << DROPPED_BITS;
    rest &= -(size >= SMALLEST);
    rest |= -(size >= INFINITE) & WIDE_INFINITE;
    return float_from_bits((narrow & 0x8000) << 16 | (uint32_t)rest);
}

void narrow_pack(const float *x, size_t n, void *out) {
    for (size_t i = 0; i < n; i++)
        memcpy((char *)out + i * NARROW_BYTES, &(uint16_t){narrowed(x[i])}, NARROW_BYTES);
}

void narrow_unpack(const void *narrow, size_t n, float *out) {
    for (size_t i = 0; i < n; i++) {
        uint16_t one;
        memcpy(&one, (const char *)narrow + i * NARROW_BYTES, NARROW_BYTES);
        out[i] = widened(one);
    }
}

void narrow_round(const float *x, size_t n, float *out) {
    for (size_t i = 0; i < n; i++)
        out[i] = widened(narrowed(x[i]));
}
