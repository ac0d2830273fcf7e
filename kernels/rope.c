#include "kernels/rope.h"

#include "kernels/elementary.h"

void rope_turns(const float *frequencies, size_t n_pairs, float magnitude, uint32_t position,
                float *turns) {
    for (size_t i = 0; i < n_pairs; i++) {
        float sine, cosine;
        elementary_sincos((float)position * frequencies[i], &sine, &cosine);
        turns[i] = cosine * magnitude;
        turns[n_pairs + i] = sine * magnitude;
    }
}

/* Pair i is (i * step, i * step + gap). */
static inline void rotate(const float *restrict turns, size_t n_pairs, size_t step, size_t gap,
                          const float *restrict x, float *restrict out) {
    for (size_t i = 0; i < n_pairs; i++) {
        const float cosine = turns[i], sine = turns[n_pairs + i];
        const float first = x[i * step], second = x[i * step + gap];
        out[i * step] = first * cosine - second * sine;
        out[i * step + gap] = first * sine + second * cosine;
    }
}

void rope_rotate_adjacent(const float *turns, size_t n_pairs, const float *x, float *out) {
    rotate(turns, n_pairs, 2, 1, x, out);
}

void rope_rotate_halves(const float *turns, size_t n_pairs, const float *x, float *out) {
    rotate(turns, n_pairs, 1, n_pairs, x, out);
}
