/* Sixteen-bit floats for the sums of a tensor split: a sign, 6 bits of exponent with a bias of 31,
 * and 9 of fraction. IEEE halves end at 65,504, which some models' activations pass, and bfloat16
 * rounds four times as coarsely.
 *
 * Narrowing rounds to the nearest even value. Magnitudes below 2^-30 become zero, those from 2^32
 * become infinite, and NaN stays NaN. */
#pragma once

#include <stddef.h>

/* Narrow floats may lie at any alignment. */
void narrow_pack(const float *x, size_t n, void *out);
void narrow_unpack(const void *narrow, size_t n, float *out);

/* Both in one. `out` may be `x`. */
void narrow_round(const float *x, size_t n, float *out);

enum { NARROW_BYTES = 2 };
