/* AVX-VNNI: the byte dot product, without AVX-512's registers. */
#pragma once

#include "kernels/avx2/lanes.h"

#define TIER(name) avxvnni_##name

enum {
    N_REGISTERS = 8, /* counted in whole vectors */
    STREAM_GROUPS = 1,
    STREAM_TOKENS = 4,
    SMALL_STREAM_TOKENS = 4,
    MOST_STREAMED = 12,
    TILE_GROUPS = 1,
    TILE_TOKENS = 4,
    PANEL_COLS = 1024,
    NARROW_PANEL_TOKENS = 0,
    PREFETCH_STREAMS = 1,
    PREFETCH_BYTES = 8192,
    PREFETCH_LOCALITY = 3,
    SHORT_RUNS_PAY = 1,
    FLOAT_ACCUMULATORS = 6,
    SIGNED_OFFSET = 128,
};

INLINE ints ints_zero(void) {
    return ints_splat(0);
}

INLINE ints pairs_dot_add(ints sum, ints a, ints b) {
    return (ints){_mm256_dpwssd_avx_epi32(sum.low, a.low, b.low),
                  _mm256_dpwssd_avx_epi32(sum.high, a.high, b.high)};
}

INLINE ints run_add(ints run, ints weights, ints activations) {
    return (ints){_mm256_dpbusd_avx_epi32(run.low, weights.low, activations.low),
                  _mm256_dpbusd_avx_epi32(run.high, weights.high, activations.high)};
}

#include "kernels/simd/wide_runs.h"
