/* Prompt products with BF16 weights, on the BF16 dot product. It takes two columns at a time. */
#include <immintrin.h>

#include "kernels/tiers.h"

#define UNROLL _Pragma("GCC unroll 16")

enum { SLICE_COLS = 256, SLICE_PAIRS = SLICE_COLS / 2, TILE_GROUPS = 4, TILE_TOKENS = 6 };

struct slice {
    __m512i weights[SLICE_PAIRS][TILE_GROUPS];
    int32_t inputs[PROMPT_MAX_TOKENS][SLICE_PAIRS];
};
_Static_assert(sizeof(struct slice) <= PROMPT_SCRATCH_BYTES, "a slice fits the scratch");

static size_t at_most(size_t n, size_t limit) {
    return n < limit ? n : limit;
}

static __m256i round_inputs(const float *x, size_t first, size_t n_cols) {
    const __mmask16 present = (__mmask16)((1U << at_most(n_cols - first, 16)) - 1);
    return (__m256i)_mm512_cvtneps_pbh(_mm512_maskz_loadu_ps(present, x + first));
}

static __m512i load_column(const char *group, size_t column) {
    return _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)group + column));
}

/* Tiles that reach past the last group or token do that one again. */
static void pair_weights(const struct product *p, size_t group, size_t first, size_t n_cols,
                         struct slice *slice) {
    for (size_t g = 0; g < TILE_GROUPS; g++) {
        const char *weights =
            (const char *)p->weights + at_most(group + g, p->n_groups - 1) * p->group_stride;
        for (size_t i = 0; i < n_cols; i += 2) {
            const __m512i second =
                i + 1 < n_cols ? load_column(weights, first + i + 1) : _mm512_setzero_si512();
            slice->weights[i / 2][g] =
                _mm512_or_si512(load_column(weights, first + i), _mm512_slli_epi32(second, 16));
        }
    }
}

static void run_tile(const struct product *p, const struct slice *slice, size_t group, size_t token,
                     size_t n_pairs, bool carries_on) {
    __m512 sums[TILE_TOKENS][TILE_GROUPS];
    const int32_t *inputs[TILE_TOKENS];
    float *out[TILE_TOKENS][TILE_GROUPS];
    UNROLL
    for (size_t t = 0; t < TILE_TOKENS; t++) {
        const size_t row = at_most(token + t, p->n_tokens - 1);
        inputs[t] = slice->inputs[row];
        UNROLL
        for (size_t g = 0; g < TILE_GROUPS; g++) {
            out[t][g] =
                p->out + row * p->out_stride + at_most(group + g, p->n_groups - 1) * GROUP_ROWS;
            sums[t][g] = carries_on ? _mm512_loadu_ps(out[t][g]) : _mm512_setzero_ps();
        }
    }
    for (size_t pair = 0; pair < n_pairs; pair++) {
        UNROLL
        for (size_t t = 0; t < TILE_TOKENS; t++) {
            const __m512bh x = (__m512bh)_mm512_set1_epi32(inputs[t][pair]);
            UNROLL
            for (size_t g = 0; g < TILE_GROUPS; g++)
                sums[t][g] = _mm512_dpbf16_ps(sums[t][g], (__m512bh)slice->weights[pair][g], x);
        }
    }
    UNROLL
    for (size_t t = 0; t < TILE_TOKENS; t++) {
        UNROLL
        for (size_t g = 0; g < TILE_GROUPS; g++)
            _mm512_storeu_ps(out[t][g], sums[t][g]);
    }
}

static void multiply(const struct kernels *kernels, const struct format *format,
                     const struct product *p, void *scratch) {
    (void)kernels, (void)format;
    struct slice *slice = scratch;
    for (size_t first = 0; first < p->n_cols; first += SLICE_COLS) {
        const size_t n_cols = at_most(p->n_cols - first, SLICE_COLS);
        for (size_t token = 0; token < p->n_tokens; token++) {
            const float *x = (const float *)((const char *)p->inputs + token * p->input_stride);
            for (size_t i = 0; i < n_cols; i += 16) {
                __builtin_prefetch((const char *)(x + first + i) + TILE_TOKENS * p->input_stride);
                _mm256_storeu_si256((__m256i *)&slice->inputs[token][i / 2],
                                    round_inputs(x + first, i, n_cols));
            }
        }
        for (size_t group = 0; group < p->n_groups; group += TILE_GROUPS) {
            pair_weights(p, group, first, n_cols, slice);
            for (size_t token = 0; token < p->n_tokens; token += TILE_TOKENS)
                run_tile(p, slice, group, token, (n_cols + 1) / 2, p->accumulate || first);
        }
    }
}

void avx512_add_bfloats(struct kernels *kernels) {
    kernels->multiply_prompt[FORMAT_BF16] = multiply;
}
