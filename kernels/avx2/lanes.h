/* Sixteen 32-bit lanes on AVX2 with FMA and F16C, as a pair of registers. */
#pragma once

#include <immintrin.h>

typedef struct {
    __m256i low, high;
} ints;

typedef struct {
    __m256 low, high;
} floats;

#define BINARY(type, name, intrinsic)                                      \
    INLINE type name(type a, type b) {                                     \
        return (type){intrinsic(a.low, b.low), intrinsic(a.high, b.high)}; \
    }

BINARY(ints, ints_and, _mm256_and_si256)
BINARY(ints, ints_or, _mm256_or_si256)
BINARY(ints, ints_xor, _mm256_xor_si256)
BINARY(ints, ints_multiply, _mm256_mullo_epi32)
BINARY(ints, ints_add, _mm256_add_epi32)
BINARY(ints, ints_subtract, _mm256_sub_epi32)
BINARY(ints, bytes_shuffle, _mm256_shuffle_epi8)
BINARY(floats, floats_add, _mm256_add_ps)
BINARY(floats, floats_subtract, _mm256_sub_ps)
BINARY(floats, floats_multiply, _mm256_mul_ps)
BINARY(floats, floats_divide, _mm256_div_ps)
BINARY(floats, floats_min, _mm256_min_ps)
BINARY(floats, floats_max, _mm256_max_ps)

INLINE ints ints_load(const void *p) {
    return (ints){_mm256_loadu_si256(p), _mm256_loadu_si256((const __m256i *)p + 1)};
}

INLINE ints ints_load_shorts(const void *p) {
    return (ints){_mm256_cvtepu16_epi32(_mm_loadu_si128(p)),
                  _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)p + 1))};
}

INLINE ints ints_load_bytes(const int8_t *p) {
    return (ints){_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)p)),
                  _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)(p + 8)))};
}

INLINE ints ints_load_table(const void *p) {
    const __m256i both = _mm256_broadcastsi128_si256(_mm_loadu_si128(p));
    return (ints){both, both};
}

INLINE ints ints_from_quarters(const eight_shorts quarters[4]) {
    return (ints){_mm256_setr_m128i((__m128i)quarters[0], (__m128i)quarters[1]),
                  _mm256_setr_m128i((__m128i)quarters[2], (__m128i)quarters[3])};
}

INLINE ints ints_splat(int32_t value) {
    return (ints){_mm256_set1_epi32(value), _mm256_set1_epi32(value)};
}

INLINE ints ints_shift_left(ints a, int n) {
    return (ints){_mm256_slli_epi32(a.low, n), _mm256_slli_epi32(a.high, n)};
}

INLINE ints ints_shift_right(ints a, int n) {
    return (ints){_mm256_srli_epi32(a.low, n), _mm256_srli_epi32(a.high, n)};
}

INLINE ints ints_shift_right_signed(ints a, int n) {
    return (ints){_mm256_srai_epi32(a.low, n), _mm256_srai_epi32(a.high, n)};
}

INLINE floats ints_to_floats(ints a) {
    return (floats){_mm256_cvtepi32_ps(a.low), _mm256_cvtepi32_ps(a.high)};
}

INLINE ints ints_pin(ints a) {
#ifdef __AVX2__
    __asm__("" : "+x"(a.low));
    __asm__("" : "+x"(a.high));
#endif
    return a;
}

INLINE floats floats_load(const void *p) {
    return (floats){_mm256_loadu_ps(p), _mm256_loadu_ps((const float *)p + 8)};
}

INLINE floats floats_load_halves(const void *p) {
    return (floats){_mm256_cvtph_ps(_mm_loadu_si128(p)),
                    _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)p + 1))};
}

INLINE floats floats_from_bits(ints bits) {
    return (floats){_mm256_castsi256_ps(bits.low), _mm256_castsi256_ps(bits.high)};
}

INLINE ints floats_bits(floats a) {
    return (ints){_mm256_castps_si256(a.low), _mm256_castps_si256(a.high)};
}

INLINE void floats_store_halves(void *p, floats a) {
    _mm_storeu_si128(p, _mm256_cvtps_ph(a.low, _MM_FROUND_TO_NEAREST_INT));
    _mm_storeu_si128((__m128i *)p + 1, _mm256_cvtps_ph(a.high, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void floats_store(float *p, floats a) {
    _mm256_storeu_ps(p, a.low);
    _mm256_storeu_ps(p + 8, a.high);
}

INLINE floats floats_splat(float value) {
    return (floats){_mm256_set1_ps(value), _mm256_set1_ps(value)};
}

INLINE floats floats_fma(floats a, floats b, floats c) {
    return (floats){_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}

INLINE floats floats_fnma(floats a, floats b, floats c) {
    return (floats){_mm256_fnmadd_ps(a.low, b.low, c.low),
                    _mm256_fnmadd_ps(a.high, b.high, c.high)};
}
