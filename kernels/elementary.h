/* Our own exp, log, sin and cos: libm's results differ between hosts, and these do not. */
#pragma once

#include <stddef.h>

/* exp(x) = 2^n exp(r), with n the integer nearest to x / ln 2 and exp(r) a Taylor polynomial.
 * Vector kernels use the same constants in the same order. */
#define EXP_LIMIT 88.0F /* at -EXP_LIMIT the exponent field of 2^n is 0, and so is the result */
#define EXP_LOG2_E 1.44269504F
#define EXP_ROUNDER (0x1.8p23F + 127) /* leaves n + 127 in a float's lowest bits */
#define EXP_LN2_HIGH 0.693359375F
#define EXP_LN2_LOW (-2.12194440e-4F)
#define EXP_TERMS \
    { 1 / 5040.0F, 1 / 720.0F, 1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1, 1 }
enum { EXP_N_TERMS = 8 };

/* Within 2 ulp for results in the normal range. Saturates at exp(EXP_LIMIT). NaN gives NaN. */
float elementary_exp(float x);

/* For a positive, finite x. Anything else comes back as it is. */
float elementary_log(float x);

/* For |angle| < 2^30. */
void elementary_sincos(float angle, float *sine, float *cosine);
