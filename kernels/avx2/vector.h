/* AVX2. A run is two int16 in each lane, one for bytes 0 and 1 and one for bytes 2 and 3. They may
 * wrap on the way, but must fit at the end. */
#pragma once

#include "kernels/avx2/lanes.h"
#include "kernels/simd/bytes.h"

#define TIER(name) avx2_##name

enum {
    N_REGISTERS = 8, /* counted in whole vectors */
    STREAM_GROUPS = 1,
    STREAM_TOKENS = 6,
    SMALL_STREAM_TOKENS = 6,
    MOST_STREAMED = 12,
    TILE_GROUPS = 1,
    TILE_TOKENS = 3, /* the multiply pipes set the pace, so a larger tile is no faster */
    PANEL_COLS = 1024,
    NARROW_PANEL_TOKENS = 0,
    PREFETCH_STREAMS = 4,
    PREFETCH_BYTES = 16384,
    PREFETCH_LOCALITY = 2,
    SHORT_RUNS_PAY = 0,
    FLOAT_ACCUMULATORS = 6,
    SIGNED_OFFSET = 0,
    RUNS_ARE_WIDE = 0,
};

BINARY(ints, pairs_dot, _mm256_madd_epi16)
BINARY(ints, bytes_multiply, _mm256_maddubs_epi16)
BINARY(ints, bytes_copy_sign, _mm256_sign_epi8)

INLINE ints pairs_dot_add(ints sum, ints a, ints b) {
    return ints_add(sum, pairs_dot(a, b));
}

INLINE ints run_start(ints weights, ints activations) {
    return bytes_multiply(weights, activations);
}

INLINE ints run_start_signed(ints weights, ints activations) {
    const ints magnitudes = {_mm256_abs_epi8(weights.low), _mm256_abs_epi8(weights.high)};
    return bytes_multiply(magnitudes, bytes_copy_sign(activations, weights));
}

INLINE ints run_from_centre(const struct input_256 *x, size_t sixteen) {
    return ints_splat_from(x->half_centres[sixteen]);
}

INLINE void run_centres(const int8_t activations[32], int offset, int32_t centres[8]) {
    const __m256i quads = _mm256_maddubs_epi16(_mm256_set1_epi8((char)offset),
                                               _mm256_loadu_si256((const __m256i *)activations));
    const __m256i runs = _mm256_add_epi16(quads, _mm256_srli_epi64(quads, 32));
    _mm256_storeu_si256((__m256i *)centres, _mm256_sub_epi16(_mm256_setzero_si256(), runs));
}

/* With the intrinsic, GCC 12 adds into the products' register and then copies the run back. */
INLINE ints run_add(ints run, ints weights, ints activations) {
    const ints products = bytes_multiply(weights, activations);
    __asm__("vpaddw %1, %0, %0" : "+x"(run.low) : "x"(products.low));
    __asm__("vpaddw %1, %0, %0" : "+x"(run.high) : "x"(products.high));
    return run;
}

INLINE ints run_finish(ints dot, ints run, ints scale) {
    return pairs_dot_add(dot, run, scale);
}

INLINE ints scale_one(void) {
    return ints_splat(0x00010001);
}

INLINE ints scale_from_byte(ints bytes, size_t index) {
    return spread_byte(bytes, (int)index, 0x80008000);
}

INLINE ints scale_from_signed_byte(ints bytes, int index) {
    const ints tops = spread_byte(bytes, index, 0x00800080);
    return (ints){_mm256_srai_epi16(tops.low, 8), _mm256_srai_epi16(tops.high, 8)};
}
