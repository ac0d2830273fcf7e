/* Halves, as far as the kernels use them. */
#pragma once

extern "C" {
#include "kernels/half.h"
}

struct __half {
    uint16_t bits;

    __half() = default;
    explicit __half(float value) : bits(half_from_float(value)) {}
    explicit operator float() const { return half_to_float(bits); }
};

struct __half2_raw {
    uint16_t x, y;
};

inline __half __ushort_as_half(uint16_t bits) {
    return __builtin_bit_cast(__half, bits);
}

inline float __half2float(__half half) {
    return (float)half;
}

inline __half2_raw __floats2half2_rn(float low, float high) {
    return {half_from_float(low), half_from_float(high)};
}
