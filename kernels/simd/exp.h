/* elementary_exp, for sixteen lanes. */
#pragma once

#include "kernels/elementary.h"
#include "kernels/simd/simd.h"

INLINE floats floats_exp(floats x) {
    static const float terms[EXP_N_TERMS] = EXP_TERMS;
    x = floats_max(floats_splat(-EXP_LIMIT), floats_min(floats_splat(EXP_LIMIT), x));
    const floats rounded = floats_fma(x, floats_splat(EXP_LOG2_E), floats_splat(EXP_ROUNDER));
    const floats n = floats_subtract(rounded, floats_splat(EXP_ROUNDER));
    const floats r =
        floats_fnma(n, floats_splat(EXP_LN2_LOW), floats_fnma(n, floats_splat(EXP_LN2_HIGH), x));
    floats sum = floats_splat(terms[0]);
    UNROLL
    for (int i = 1; i < EXP_N_TERMS; i++)
        sum = floats_fma(sum, r, floats_splat(terms[i]));
    return floats_multiply(sum, floats_from_shifted(floats_bits(rounded), 23));
}

INLINE floats floats_times_sigmoid(floats x, floats gates) {
    return floats_divide(
        x, floats_add(floats_splat(1), floats_exp(floats_subtract(floats_splat(0), gates))));
}
