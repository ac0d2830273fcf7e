#include "kernels/elementary.h"

#include <math.h>

#include "kernels/half.h"

float elementary_exp(float x) {
    static const float terms[EXP_N_TERMS] = EXP_TERMS;
    x = x > EXP_LIMIT ? EXP_LIMIT : x;
    x = x < -EXP_LIMIT ? -EXP_LIMIT : x;
    const float rounded = fmaf(x, EXP_LOG2_E, EXP_ROUNDER), n = rounded - EXP_ROUNDER;
    const float r = fmaf(n, -EXP_LN2_LOW, fmaf(n, -EXP_LN2_HIGH, x));
    float sum = terms[0];
    for (int i = 1; i < EXP_N_TERMS; i++)
        sum = fmaf(sum, r, terms[i]);
    return sum * float_from_bits(float_bits(rounded) << 23);
}

float elementary_log(float x) {
    if (!(x > 0 && x < INFINITY))
        return x;
    int exponent;
    const double mantissa = 2 * frexp((double)x, &exponent);
    /* log(m) = 2 atanh(s), and s is at most 1/3. */
    const double s = (mantissa - 1) / (mantissa + 1);
    double sum = 0;
    for (int power = 21; power > 0; power -= 2)
        sum = sum * s * s + 1.0 / power;
    return (float)(2 * s * sum + (exponent - 1) * M_LN2);
}

void elementary_sincos(float angle, float *sine, float *cosine) {
    const long quarters = (long)(angle * M_2_PI + (angle < 0 ? -0.5 : 0.5));
    const double r = angle - (double)quarters * M_PI_2;
    double s = 1, c = 1;
#pragma GCC unroll 6
    for (int n = 12; n > 0; n -= 2) {
        s = 1 - s * r * r * (1.0 / (n * (n + 1)));
        c = 1 - c * r * r * (1.0 / (n * (n - 1)));
    }
    const double around[4] = {r * s, c, -r * s, -c};
    *sine = (float)around[quarters & 3];
    *cosine = (float)around[(quarters + 1) & 3];
}
