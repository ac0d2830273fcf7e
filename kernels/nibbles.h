/* Rounding keys and values to four bits. Every tier runs this same code.
 *
 * A few dimensions of a key are often far larger than the rest, and a scale that suits those would
 * round the rest to zero. So a vector is first spread: a rotation shares each dimension out among
 * the others. That changes no dot product between two spread vectors. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { NIBBLES_BLOCK = 32 };

/* The orthonormal Walsh-Hadamard transform, which is its own inverse. It works on runs of the
 * largest power of two that divides `n`, a multiple of NIBBLES_BLOCK. */
void nibbles_spread(float *x, size_t n);

/* Rounds a block to multiples of the scale that it returns, from -8 to 7. Byte i has number i in
 * its low half and number i + 16 in its high half, each in two's complement. The scale is not
 * finite if a number is not.
 *
 * The optional `probe` is a block like those that this one will be multiplied with. Their dot
 * product is kept nearly exact, at a small cost to all others. */
float nibbles_round(const float x[NIBBLES_BLOCK], const float *probe,
                    uint8_t pairs[NIBBLES_BLOCK / 2]);
