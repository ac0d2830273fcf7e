/* Sixteen 32-bit lanes on AVX2 with FMA and F16C, as a pair of registers. */
#pragma once

#include <immintrin.h>

#define TIER(name) avx2_##name

enum {
    TILE_TOKENS = 4,       /* tokens that share one pass over quantised weights */
    FLOAT_ACCUMULATORS = 6 /* vectors that fit in registers beside a product's operands */
};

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
BINARY(ints, ints_add, _mm256_add_epi32)
BINARY(ints, ints_subtract, _mm256_sub_epi32)
BINARY(ints, pairs_add, _mm256_add_epi16)
BINARY(ints, pairs_dot, _mm256_madd_epi16)
BINARY(ints, bytes_multiply, _mm256_maddubs_epi16)
BINARY(ints, bytes_copy_sign, _mm256_sign_epi8)
BINARY(ints, bytes_shuffle, _mm256_shuffle_epi8)
BINARY(floats, floats_add, _mm256_add_ps)
BINARY(floats, floats_subtract, _mm256_sub_ps)
BINARY(floats, floats_multiply, _mm256_mul_ps)
BINARY(floats, floats_divide, _mm256_div_ps)
BINARY(floats, floats_min, _mm256_min_ps) /* both give b where either is NaN */
BINARY(floats, floats_max, _mm256_max_ps)

INLINE ints ints_load(const void *p) {
    return (ints){_mm256_loadu_si256(p), _mm256_loadu_si256((const __m256i *)p + 1)};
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

INLINE floats ints_to_floats(ints a) {
    return (floats){_mm256_cvtepi32_ps(a.low), _mm256_cvtepi32_ps(a.high)};
}

/* Keeps the compiler from reordering a running sum, which would spill registers. */
INLINE ints ints_pin(ints a) {
    __asm__("" : "+x"(a.low));
    __asm__("" : "+x"(a.high));
    return a;
}

INLINE floats floats_load(const void *p) {
    return (floats){_mm256_loadu_ps(p), _mm256_loadu_ps((const float *)p + 8)};
}

INLINE floats floats_load_halves(const void *p) {
    return (floats){_mm256_cvtph_ps(_mm_loadu_si128(p)),
                    _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)p + 1))};
}

/* Each lane's bits moved left by n. */
INLINE floats floats_from_shifted(ints bits, int n) {
    bits = ints_shift_left(bits, n);
    return (floats){_mm256_castsi256_ps(bits.low), _mm256_castsi256_ps(bits.high)};
}

INLINE ints floats_bits(floats a) {
    return (ints){_mm256_castps_si256(a.low), _mm256_castps_si256(a.high)};
}

INLINE floats floats_load_bfloats(const void *p) {
    const ints wide = {_mm256_cvtepu16_epi32(_mm_loadu_si128(p)),
                       _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)p + 1))};
    return floats_from_shifted(wide, 16);
}

INLINE void floats_store(float *p, floats a) {
    _mm256_storeu_ps(p, a.low);
    _mm256_storeu_ps(p + 8, a.high);
}

INLINE floats floats_splat(float value) {
    return (floats){_mm256_set1_ps(value), _mm256_set1_ps(value)};
}

/* a b + c, and c - a b, each rounded once. */
INLINE floats floats_fma(floats a, floats b, floats c) {
    return (floats){_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}

INLINE floats floats_fnma(floats a, floats b, floats c) {
    return (floats){_mm256_fnmadd_ps(a.low, b.low, c.low),
                    _mm256_fnmadd_ps(a.high, b.high, c.high)};
}

/* A run sums byte products before they are widened. Here it is two int16 in each lane, one for
 * bytes 0 and 1 and one for bytes 2 and 3. They may wrap on the way, but must fit at the end. */
INLINE ints run_start(ints unsigned_bytes, ints signed_bytes) {
    return bytes_multiply(unsigned_bytes, signed_bytes);
}

INLINE ints run_start_signed(ints a, ints b) {
    const ints magnitudes = {_mm256_abs_epi8(a.low), _mm256_abs_epi8(a.high)};
    return bytes_multiply(magnitudes, bytes_copy_sign(b, a));
}

INLINE ints run_from_pairs(ints pairs) {
    return pairs;
}

INLINE ints run_add(ints run, ints unsigned_bytes, ints signed_bytes) {
    return pairs_add(run, bytes_multiply(unsigned_bytes, signed_bytes));
}

/* dot + run * scale, for a scale from one of the three below. */
INLINE ints run_finish(ints dot, ints run, ints scale) {
    return ints_add(dot, pairs_dot(run, scale));
}

INLINE ints scale_one(void) {
    return ints_splat(0x00010001);
}

/* Puts byte `index` of each lane wherever `pattern` has a 0, and 0 wherever it has 0x80. */
INLINE ints spread_byte(ints bytes, int index, uint32_t pattern) {
    const __m256i lanes = _mm256_setr_epi32(0, 0x04040404, 0x08080808, 0x0C0C0C0C, 0, 0x04040404,
                                            0x08080808, 0x0C0C0C0C);
    const ints order =
        ints_or((ints){lanes, lanes}, ints_splat((int32_t)(pattern | index * 0x01010101U)));
    return bytes_shuffle(bytes, order);
}

INLINE ints scale_from_byte(ints bytes, int index) {
    return spread_byte(bytes, index, 0x80008000);
}

INLINE ints scale_from_signed_byte(ints bytes, int index) {
    const ints tops = spread_byte(bytes, index, 0x00800080);
    return (ints){_mm256_srai_epi16(tops.low, 8), _mm256_srai_epi16(tops.high, 8)};
}

/* Bytes 2 index and 2 index + 1 of each lane, as a pair for pairs_dot. */
INLINE ints pair_from_bytes(ints bytes, int index) {
    return spread_byte(bytes, 2 * index, 0x80018000);
}
