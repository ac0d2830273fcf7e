/* Sixteen 32-bit lanes on AVX-512 with VNNI. */
#pragma once

#include <immintrin.h>

#define TIER(name) avx512_##name

enum {
    N_REGISTERS = 32,
    STREAM_GROUPS = 2,
    STREAM_TOKENS = 7,
    SMALL_STREAM_TOKENS = 9,
    MOST_STREAMED = 18,
    TILE_GROUPS = 3,
    TILE_TOKENS = 4,
    PANEL_COLS = 512,
    NARROW_PANEL_TOKENS = 32,
    PREFETCH_STREAMS = 8,
    PREFETCH_BYTES = 4096,
    PREFETCH_LOCALITY = 3,
    SHORT_RUNS_PAY = 1,
    FLOAT_ACCUMULATORS = 24,
    SIGNED_OFFSET = 128,
};

typedef __m512i ints;
typedef __m512 floats;

#define BINARY(type, name, intrinsic)  \
    INLINE type name(type a, type b) { \
        return intrinsic(a, b);        \
    }

BINARY(ints, ints_and, _mm512_and_si512)
BINARY(ints, ints_or, _mm512_or_si512)
BINARY(ints, ints_xor, _mm512_xor_si512)
BINARY(ints, ints_add, _mm512_add_epi32)
BINARY(ints, ints_subtract, _mm512_sub_epi32)
BINARY(ints, ints_multiply, _mm512_mullo_epi32)
BINARY(ints, bytes_shuffle, _mm512_shuffle_epi8)
BINARY(floats, floats_add, _mm512_add_ps)
BINARY(floats, floats_subtract, _mm512_sub_ps)
BINARY(floats, floats_multiply, _mm512_mul_ps)
BINARY(floats, floats_divide, _mm512_div_ps)
BINARY(floats, floats_min, _mm512_min_ps)
BINARY(floats, floats_max, _mm512_max_ps)

INLINE ints ints_load(const void *p) {
    return _mm512_loadu_si512(p);
}

INLINE ints ints_load_shorts(const void *p) {
    return _mm512_cvtepu16_epi32(_mm256_loadu_si256(p));
}

INLINE ints ints_load_bytes(const int8_t *p) {
    return _mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)p));
}

INLINE ints ints_load_table(const void *p) {
    return _mm512_broadcast_i32x4(_mm_loadu_si128(p));
}

INLINE ints ints_from_quarters(const eight_shorts quarters[4]) {
    const __m256i low = _mm256_setr_m128i((__m128i)quarters[0], (__m128i)quarters[1]);
    const __m256i high = _mm256_setr_m128i((__m128i)quarters[2], (__m128i)quarters[3]);
    return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

/* A permute covers 64 entries. For more than these, loading each entry is faster. */
#define MOST_PERMUTED 1024
INLINE ints shorts_permute(const uint16_t *table, int n_entries, ints indices) {
    ints parts[MOST_PERMUTED / 64];
    UNROLL
    for (int i = 0; i < n_entries / 64; i++)
        parts[i] = _mm512_permutex2var_epi16(ints_load(table + 64 * i), indices,
                                             ints_load(table + 64 * i + 32));
    UNROLL
    for (int bit = 6; bit < __builtin_ctz(n_entries); bit++) {
        const __mmask32 is_later =
            _mm512_test_epi16_mask(indices, _mm512_set1_epi16((short)(1 << bit)));
        UNROLL
        for (int i = 0; i < n_entries >> (bit + 1); i++)
            parts[i] = _mm512_mask_blend_epi16(is_later, parts[2 * i], parts[2 * i + 1]);
    }
    return parts[0];
}

INLINE ints ints_splat(int32_t value) {
    return _mm512_set1_epi32(value);
}

INLINE ints ints_shift_left(ints a, int n) {
    return _mm512_slli_epi32(a, n);
}

INLINE ints ints_shift_right(ints a, int n) {
    return _mm512_srli_epi32(a, n);
}

INLINE ints ints_shift_right_signed(ints a, int n) {
    return _mm512_srai_epi32(a, n);
}

INLINE floats ints_to_floats(ints a) {
    return _mm512_cvtepi32_ps(a);
}

INLINE ints ints_pin(ints a) {
#ifdef __AVX512F__
    __asm__("" : "+v"(a));
#endif
    return a;
}

INLINE floats floats_load(const void *p) {
    return _mm512_loadu_ps(p);
}

INLINE floats floats_load_halves(const void *p) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(p));
}

INLINE floats floats_from_bits(ints bits) {
    return _mm512_castsi512_ps(bits);
}

INLINE ints floats_bits(floats a) {
    return _mm512_castps_si512(a);
}

INLINE void floats_store_halves(void *p, floats a) {
    _mm256_storeu_si256(p, _mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void floats_store(float *p, floats a) {
    _mm512_storeu_ps(p, a);
}

INLINE floats floats_splat(float value) {
    return _mm512_set1_ps(value);
}

INLINE floats floats_fma(floats a, floats b, floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE floats floats_fnma(floats a, floats b, floats c) {
    return _mm512_fnmadd_ps(a, b, c);
}

/* Around the two intrinsics, GCC 12 copies the sums from register to register. */
INLINE ints pairs_dot_add(ints sum, ints a, ints b) {
#ifdef __AVX512VNNI__
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return _mm512_dpwssd_epi32(sum, a, b);
#endif
}

#ifdef __AVX512VNNI__
#define HAS_PAIRS_DOT_ADD_FROM
/* With one pair from memory in every lane, as one instruction. */
INLINE ints pairs_dot_add_from(ints sum, ints a, const uint32_t *pair) {
    __asm__("vpdpwssd %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(a), "m"(*pair));
    return sum;
}
#endif

INLINE ints run_add(ints run, ints weights, ints activations) {
#ifdef __AVX512VNNI__
    __asm__("vpdpbusd %2, %1, %0" : "+v"(run) : "v"(weights), "v"(activations));
    return run;
#else
    return _mm512_dpbusd_epi32(run, weights, activations);
#endif
}

/* Zeroing a register is free, but the compiler would rather keep a zero and copy it. */
INLINE ints ints_zero(void) {
#ifdef __AVX512VNNI__
    ints zero;
    __asm__ volatile("vpxord %x0, %x0, %x0" : "=v"(zero));
    return zero;
#else
    return ints_splat(0);
#endif
}

#include "kernels/simd/wide_runs.h"
