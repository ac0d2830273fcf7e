#include "kernels/half.h"
#include "kernels/simd/simd.h"
#include "kernels/tiers.h"

INLINE __m256i magnitudes(const float *x) {
    return _mm256_and_si256(_mm256_castps_si256(_mm256_loadu_ps(x)), _mm256_set1_epi32(0x7FFFFFFF));
}

INLINE float largest_magnitude(const float *x, size_t n) {
    __m256i most = _mm256_setzero_si256();
    for (size_t i = 0; i < n; i += 32) {
        const __m256i low = _mm256_max_epi32(magnitudes(x + i), magnitudes(x + i + 8));
        const __m256i high = _mm256_max_epi32(magnitudes(x + i + 16), magnitudes(x + i + 24));
        most = _mm256_max_epi32(most, _mm256_max_epi32(low, high));
    }
    __m128i half = _mm_max_epi32(_mm256_castsi256_si128(most), _mm256_extracti128_si256(most, 1));
    half = _mm_max_epi32(half, _mm_shuffle_epi32(half, _MM_SHUFFLE(1, 0, 3, 2)));
    half = _mm_max_epi32(half, _mm_shuffle_epi32(half, _MM_SHUFFLE(2, 3, 0, 1)));
    return float_from_bits((uint32_t)_mm_cvtsi128_si32(half));
}

INLINE __m256i round_8(const float *x, float multiplier) {
    return _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(x), _mm256_set1_ps(multiplier)));
}

INLINE __m256i interleave_halves(__m256i lanes) {
    return _mm256_permutevar8x32_epi32(lanes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

/* Stores 32 quants, and returns the sum of each two. */
INLINE __m256i store_32(const float *x, float multiplier, int8_t *quants) {
    __m256i bytes = _mm256_setzero_si256();
    if (multiplier != 0)
        bytes = interleave_halves(_mm256_packs_epi16(
            _mm256_packs_epi32(round_8(x, multiplier), round_8(x + 8, multiplier)),
            _mm256_packs_epi32(round_8(x + 16, multiplier), round_8(x + 24, multiplier))));
    _mm256_storeu_si256((__m256i *)quants, bytes);
    return _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
}

static void quantise_32(const float *x, size_t n, void *out) {
    for (struct input_32 *block = out; n > 0; block++, x += 32, n -= 32) {
        const float largest = largest_magnitude(x, 32);
        const __m256i fours = _mm256_madd_epi16(
            store_32(x, input_multiplier(largest), block->quants), _mm256_set1_epi16(1));
        __m128i sums =
            _mm_add_epi32(_mm256_castsi256_si128(fours), _mm256_extracti128_si256(fours, 1));
        sums = _mm_add_epi32(sums, _mm_shuffle_epi32(sums, _MM_SHUFFLE(1, 0, 3, 2)));
        block->sum = _mm_cvtsi128_si32(sums) + _mm_extract_epi32(sums, 1);
        block->d = largest / 127;
    }
}

/* Stores 64 quants. Adding two such results' lower and upper 64 bits finishes their sums. */
INLINE __m256i store_64(const float *x, float multiplier, int8_t *quants) {
    const __m256i a = store_32(x, multiplier, quants),
                  b = store_32(x + 32, multiplier, quants + 32);
    return _mm256_add_epi16(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
}

static void store_128(const float *x, float multiplier, struct input_256 *block, size_t half) {
    const __m256i a = store_64(x, multiplier, block->quants + 128 * half);
    const __m256i b = store_64(x + 64, multiplier, block->quants + 128 * half + 64);
    /* Lane i is for the first 16 of sub-block i, and lane 4 + i for its second. */
    const __m256i pairs =
        _mm256_add_epi16(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
    const __m256i in_order = interleave_halves(pairs), minus_32 = _mm256_set1_epi16(-32);
    _mm256_storeu_si256((__m256i *)block->half_centres + half,
                        _mm256_mullo_epi16(in_order, minus_32));
    _mm256_storeu_si256((__m256i *)block->centres + half, _mm256_madd_epi16(in_order, minus_32));
    const __m128i subs =
        _mm_add_epi16(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));
    _mm_storel_epi64((__m128i *)(block->sums + 4 * half), _mm_hadd_epi16(subs, subs));
}

/* input_mildness and input_large_sixteens for half of a block whose sums are known. */
INLINE void mark_128(struct input_256 *block, size_t half) {
    __m256i eights = _mm256_setzero_si256(); /* each 64 bits have an int16 for each sub-block */
    UNROLL
    for (int sub = 0; sub < 4; sub++) {
        const __m256i quants = _mm256_loadu_si256((const __m256i *)block->quants + 4 * half + sub);
        const __m256i sums = _mm256_sad_epu8(_mm256_abs_epi8(quants), _mm256_setzero_si256());
        eights = _mm256_or_si256(eights, _mm256_slli_epi64(sums, 16 * sub));
    }
    const __m256i sixteens = _mm256_add_epi16(eights, _mm256_unpackhi_epi64(eights, eights));
    const __m128i low = _mm256_castsi256_si128(sixteens);
    const __m128i high = _mm256_extracti128_si256(sixteens, 1);
    const __m128i sums = _mm_abs_epi16(_mm_loadl_epi64((const __m128i *)(block->sums + 4 * half)));
    const __m128i harsh_sixteens =
        _mm_cmpgt_epi16(_mm_max_epi16(low, high), _mm_set1_epi16(MILD_SUM_OF_MAGNITUDES));
    const __m128i harsh_thirty_twos = _mm_cmpgt_epi16(_mm_add_epi16(_mm_add_epi16(low, high), sums),
                                                      _mm_set1_epi16(2 * MILD_SUM_OF_ONE_SIGN));
    const __m128i large =
        _mm_cmpgt_epi16(_mm_unpacklo_epi16(low, high), _mm_set1_epi16(IQ2_SUM_OF_MAGNITUDES));
    block->mildness &= (_mm_cvtsi128_si64(harsh_sixteens) ? 0 : MILD_SIXTEENS) |
                       (_mm_cvtsi128_si64(harsh_thirty_twos) ? 0 : MILD_THIRTY_TWOS);
    block->large_sixteens |= _mm_movemask_epi8(_mm_packs_epi16(large, _mm_setzero_si128()))
                             << 8 * half;
}

static void quantise_256(const float *x, size_t n, void *out) {
    for (struct input_256 *block = out; n > 0; block++, x += 256, n -= 256) {
        const float largest = largest_magnitude(x, 256), multiplier = input_multiplier(largest);
        block->d = largest / 127;
        store_128(x, multiplier, block, 0);
        store_128(x + 128, multiplier, block, 1);
        block->mildness = MILD_SIXTEENS | MILD_THIRTY_TWOS;
        block->large_sixteens = 0;
        mark_128(block, 0);
        mark_128(block, 1);
    }
}

void avx2_add_quantisers(struct kernels *kernels) {
    kernels->quantise[INPUT_32] = quantise_32;
    kernels->quantise[INPUT_256] = quantise_256;
}
