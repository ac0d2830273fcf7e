#include "kernels/top.h"

#include "kernels/elementary.h"

enum { CHUNK = 128 };

/* Drops the last of `n_kept` entries to make room. */
static void insert(float value, size_t index, size_t n_kept, float *values, int32_t *indices) {
    size_t at = n_kept - 1;
    for (; at > 0 && values[at - 1] < value; at--) {
        values[at] = values[at - 1];
        indices[at] = indices[at - 1];
    }
    values[at] = value;
    indices[at] = (int32_t)index;
}

void top_k(const struct kernels *kernels, const float *x, size_t n, size_t k, float *values,
           int32_t *indices) {
    for (size_t i = 0; i < k; i++)
        insert(isnan(x[i]) ? -INFINITY : x[i], i, i + 1, values, indices);
    for (size_t first = k; first < n; first += CHUNK) {
        const size_t end = n - first < CHUNK ? n : first + CHUNK;
        if (kernels->largest(x + first, end - first) <= values[k - 1])
            continue;
        for (size_t i = first; i < end; i++)
            if (x[i] > values[k - 1])
                insert(x[i], i, k, values, indices);
    }
}

float top_log_sum_exp(const struct kernels *kernels, const float *x, size_t n, float largest) {
    return largest + elementary_log(kernels->sum_exp(x, n, largest, 1, NULL));
}
