#include "kernels/half.h"
#include "kernels/simd/simd.h"

static float largest_magnitude(const float *x, size_t n) {
    __m256i most = _mm256_setzero_si256();
    for (size_t i = 0; i < n; i += 8) {
        const __m256i bits = _mm256_castps_si256(_mm256_loadu_ps(x + i));
        most = _mm256_max_epi32(most, _mm256_and_si256(bits, _mm256_set1_epi32(0x7FFFFFFF)));
    }
    __m128i half = _mm_max_epi32(_mm256_castsi256_si128(most), _mm256_extracti128_si256(most, 1));
    half = _mm_max_epi32(half, _mm_shuffle_epi32(half, _MM_SHUFFLE(1, 0, 3, 2)));
    half = _mm_max_epi32(half, _mm_shuffle_epi32(half, _MM_SHUFFLE(2, 3, 0, 1)));
    return float_from_bits((uint32_t)_mm_cvtsi128_si32(half));
}

INLINE __m256i round_8(const float *x, float multiplier) {
    return _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(x), _mm256_set1_ps(multiplier)));
}

/* Stores 32 quants. Each lane of the result's lower and upper half holds, for the first and the
 * second 16, the sum of those at 0 and 1 modulo 4 and the sum of those at 2 and 3. */
INLINE __m256i store_32(const float *x, float multiplier, int8_t *quants) {
    __m256i bytes = _mm256_setzero_si256();
    if (multiplier != 0) {
        bytes = _mm256_packs_epi16(
            _mm256_packs_epi32(round_8(x, multiplier), round_8(x + 8, multiplier)),
            _mm256_packs_epi32(round_8(x + 16, multiplier), round_8(x + 24, multiplier)));
        bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    }
    _mm256_storeu_si256((__m256i *)quants, bytes);
    __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
    pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, _MM_SHUFFLE(1, 0, 3, 2)));
    return _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, _MM_SHUFFLE(2, 3, 0, 1)));
}

INLINE int32_t sum_of_32(__m256i pairs) {
    const __m256i sixteens = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
    return _mm256_extract_epi32(sixteens, 0) + _mm256_extract_epi32(sixteens, 4);
}

static void quantise_32(const float *x, size_t n, void *out) {
    for (struct input_32 *block = out; n > 0; block++, x += 32, n -= 32) {
        const float largest = largest_magnitude(x, 32);
        block->d = largest / 127;
        block->sum = sum_of_32(store_32(x, input_multiplier(largest), block->quants));
    }
}

static void quantise_256(const float *x, size_t n, void *out) {
    for (struct input_256 *block = out; n > 0; block++, x += 256, n -= 256) {
        const float largest = largest_magnitude(x, 256), multiplier = input_multiplier(largest);
        block->d = largest / 127;
        for (size_t sub = 0; sub < 8; sub++) {
            const __m256i pairs = store_32(x + 32 * sub, multiplier, block->quants + 32 * sub);
            const __m256i centres = _mm256_mullo_epi16(pairs, _mm256_set1_epi16(-32));
            const int32_t both[2] = {_mm256_extract_epi32(centres, 0),
                                     _mm256_extract_epi32(centres, 4)};
            memcpy(block->centres + 2 * sub, both, sizeof both);
            block->sums[sub] = (int16_t)sum_of_32(pairs);
        }
    }
}

void avx2_add_quantisers(struct kernels *kernels) {
    kernels->quantise[INPUT_32] = quantise_32;
    kernels->quantise[INPUT_256] = quantise_256;
}
