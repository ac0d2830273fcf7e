/* AVX-512 and AVX-VNNI on a processor with AVX2: SIMDe, and the intrinsics that its version 0.7.4
 * lacks. The compiler includes this before each kernel source. */
#pragma once

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE /* inlined into the unrolled loops, it takes far longer to compile */
#include <simde/x86/avx512.h>

#define SIMULATED static __attribute__((noinline, unused))

SIMULATED __m512i join_halves(__m256i low, __m256i high) {
    return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

SIMULATED __m256i half_of(__m512i a, size_t index) {
    return _mm256_loadu_si256((const __m256i *)&a + index);
}

SIMULATED __m512 simulated_cvtepi32_ps(__m512i a) {
    return (__m512)join_halves((__m256i)_mm256_cvtepi32_ps(half_of(a, 0)),
                               (__m256i)_mm256_cvtepi32_ps(half_of(a, 1)));
}

SIMULATED __m512i simulated_cvtepi8_epi32(__m128i a) {
    return join_halves(_mm256_cvtepi8_epi32(a), _mm256_cvtepi8_epi32(_mm_srli_si128(a, 8)));
}

SIMULATED __m512i simulated_cvtepu16_epi32(__m256i a) {
    return join_halves(_mm256_cvtepu16_epi32(_mm256_extracti128_si256(a, 0)),
                       _mm256_cvtepu16_epi32(_mm256_extracti128_si256(a, 1)));
}

SIMULATED __m512 simulated_cvtph_ps(__m256i a) {
    return (__m512)join_halves((__m256i)_mm256_cvtph_ps(_mm256_extracti128_si256(a, 0)),
                               (__m256i)_mm256_cvtph_ps(_mm256_extracti128_si256(a, 1)));
}

SIMULATED __m512i simulated_srai_epi32(__m512i a, int n) {
    return join_halves(_mm256_srai_epi32(half_of(a, 0), n), _mm256_srai_epi32(half_of(a, 1), n));
}

/* A later SIMDe has some of these. */
#undef _mm512_cvtepi32_ps
#define _mm512_cvtepi32_ps simulated_cvtepi32_ps
#undef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32 simulated_cvtepi8_epi32
#undef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32 simulated_cvtepu16_epi32
#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps simulated_cvtph_ps
#undef _mm512_srai_epi32
#define _mm512_srai_epi32 simulated_srai_epi32
#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(a, rounding)                                               \
    _mm256_setr_m128i(_mm256_cvtps_ph((__m256)half_of((__m512i)(a), 0), rounding), \
                      _mm256_cvtps_ph((__m256)half_of((__m512i)(a), 1), rounding))

/* AVX-VNNI's are AVX-512's under other names. */
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#undef _mm256_dpwssd_avx_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32
