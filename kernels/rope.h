/* Rotary position embedding. Plain C that the compiler vectorises. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Writes `n_pairs` cosines and then `n_pairs` sines, all times `magnitude`. */
void rope_turns(const float *frequencies, size_t n_pairs, float magnitude, uint32_t position,
                float *turns);

/* Rotate the first 2 * n_pairs values of one head. `out` does not overlap `x`. */
void rope_rotate_adjacent(const float *turns, size_t n_pairs, const float *x, float *out);
void rope_rotate_halves(const float *turns, size_t n_pairs, const float *x, float *out);
