/* Products with unquantised weights. Attention runs on these too. */
#include "kernels/numbers.h"
#include "kernels/simd/simd.h"

enum { MAX_TOKENS = 6, MAX_GROUPS = 4, SLICE_COLS = 1024, AHEAD_BYTES = 2048 };

/* It fetches `fetch_bytes` of each group's weights ahead with each column. */
INLINE void run_tile(enum format_id format, const struct product *p, size_t fetch_bytes,
                     size_t group, int n_groups, size_t token, int n_tokens) {
    const char *weights = (const char *)p->weights + group * p->group_stride;
    const char *ahead = (const char *)p->ahead + group * p->group_stride;
    const char *inputs = (const char *)p->inputs + token * p->input_stride;
    float *out = p->out + token * p->out_stride + group * GROUP_ROWS;
    floats sums[MAX_TOKENS][MAX_GROUPS];
    UNROLL
    for (int t = 0; t < n_tokens; t++) {
        UNROLL
        for (int g = 0; g < n_groups; g++)
            sums[t][g] = p->accumulate ? floats_load(out + t * p->out_stride + g * GROUP_ROWS)
                                       : floats_splat(0);
    }
    for (size_t column = 0; column < p->n_cols; column++, ahead += fetch_bytes) {
        UNROLL
        for (int g = 0; g < n_groups; g++) {
            __builtin_prefetch(ahead + g * p->group_stride);
            const floats w = packed_column(format, weights + g * p->group_stride, column);
            UNROLL
            for (int t = 0; t < n_tokens; t++) {
                const float x = ((const float *)(inputs + t * p->input_stride))[column];
                sums[t][g] = floats_fma(w, floats_splat(x), sums[t][g]);
            }
        }
    }
    UNROLL
    for (int t = 0; t < n_tokens; t++) {
        UNROLL
        for (int g = 0; g < n_groups; g++)
            floats_store(out + t * p->out_stride + g * GROUP_ROWS, sums[t][g]);
    }
}

/* With few tokens, several groups at once keep enough independent sums in flight. */
INLINE void run_tokens(enum format_id format, const struct product *p, size_t fetch_bytes,
                       size_t token, int n_tokens) {
    const int fit = FLOAT_ACCUMULATORS / n_tokens;
    const int n_groups = fit >= MAX_GROUPS ? MAX_GROUPS : fit >= 2 ? 2 : 1;
    size_t group = 0;
    for (; n_groups > 1 && group + n_groups <= p->n_groups; group += n_groups)
        run_tile(format, p, fetch_bytes, group, n_groups, token, n_tokens);
    for (; group < p->n_groups; group++)
        run_tile(format, p, fetch_bytes, group, 1, token, n_tokens);
}

/* Where the weights ahead are other than these, the tiles share the fetching of them, so that
 * memory stays busy through all the tiles and not only the first. */
INLINE void multiply_slice(enum format_id format, struct product *p, bool shares_fetching) {
    const size_t column_bytes = format == FORMAT_F32 ? PACKED_WORD_BYTES : PACKED_HALF_BYTES;
    const size_t fetch_bytes = shares_fetching
                                   ? divide_up(column_bytes, divide_up(p->n_tokens, MAX_TOKENS))
                                   : column_bytes;
    for (size_t token = 0, n_tokens; token < p->n_tokens; token += n_tokens) {
        const size_t left = p->n_tokens - token;
        n_tokens = left <= MAX_TOKENS              ? left
                   : left < (size_t)2 * MAX_TOKENS ? left / 2
                                                   : MAX_TOKENS;
        UNROLL
        for (int n = 1; n <= MAX_TOKENS; n++)
            if (n_tokens == (size_t)n)
                run_tokens(format, p, fetch_bytes, token, n);
        if (shares_fetching)
            p->ahead = (const char *)p->ahead + p->n_cols * fetch_bytes;
    }
}

/* A slice of the weights is read from memory once, and from cache for the remaining tokens. */
INLINE void multiply(enum format_id format, const struct product *p) {
    const size_t column_bytes = format == FORMAT_F32 ? PACKED_WORD_BYTES : PACKED_HALF_BYTES;
    const char *ahead = p->ahead ? p->ahead : (const char *)p->weights + AHEAD_BYTES;
    const size_t slice_cols = p->n_tokens > MAX_TOKENS ? SLICE_COLS : p->n_cols;
    struct product slice = *p;
    for (size_t first = 0; first < p->n_cols; first += slice_cols, slice.accumulate = true)
        for (size_t group = 0; group < p->n_groups; group += MAX_GROUPS) {
            const size_t at = group * p->group_stride + first * column_bytes;
            slice.weights = (const char *)p->weights + at;
            slice.ahead = ahead + at;
            slice.inputs = (const float *)p->inputs + first;
            slice.out = p->out + group * GROUP_ROWS;
            slice.n_groups = p->n_groups - group < MAX_GROUPS ? p->n_groups - group : MAX_GROUPS;
            slice.n_cols = p->n_cols - first < slice_cols ? p->n_cols - first : slice_cols;
            multiply_slice(format, &slice, p->ahead && p->n_tokens > MAX_TOKENS);
        }
}

#define DEFINE_PRODUCT(id)                                    \
    void TIER(multiply_##id)(const struct product *product) { \
        multiply(FORMAT_##id, product);                       \
    }
FOR_EACH_FLOAT_FORMAT(DEFINE_PRODUCT)
