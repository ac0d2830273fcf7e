#include "kernels/streams.h"

#include "kernels/elementary.h"

static void take_softmax(float *row, size_t n, float epsilon) {
    float largest = row[0], total = 0;
    for (size_t i = 1; i < n; i++)
        largest = row[i] > largest ? row[i] : largest;
    for (size_t i = 0; i < n; i++)
        total += row[i] = elementary_exp(row[i] - largest);
    for (size_t i = 0; i < n; i++)
        row[i] = row[i] / total + epsilon;
}

/* Line i has the entries i * across + j * along. */
static void normalise(float *matrix, size_t n, size_t across, size_t along, float epsilon) {
    for (size_t i = 0; i < n; i++) {
        float *line = matrix + i * across, total = 0;
        for (size_t j = 0; j < n; j++)
            total += line[j * along];
        for (size_t j = 0; j < n; j++)
            line[j * along] /= total + epsilon;
    }
}

void streams_sinkhorn(float *matrix, size_t n, size_t n_iterations, float epsilon) {
    for (size_t i = 0; i < n; i++)
        take_softmax(matrix + i * n, n, epsilon);
    normalise(matrix, n, 1, n, epsilon);
    for (size_t round = 1; round < n_iterations; round++) {
        normalise(matrix, n, n, 1, epsilon);
        normalise(matrix, n, 1, n, epsilon);
    }
}

void streams_add(const float *restrict streams, size_t n_streams, size_t width,
                 const float *weights, size_t stride, float *restrict out) {
    for (size_t stream = 0; stream < n_streams; stream++) {
        const float weight = weights[stream * stride];
        for (size_t i = 0; i < width; i++)
            out[i] += weight * streams[stream * width + i];
    }
}
