/* To and from floats: unquantised weights, and the KV cache's types. */
#include "kernels/simd/simd.h"

#define DEFINE_WIDEN(id)                                                                        \
    static void widen_##id(const void *group, size_t n_cols, float *out, size_t out_stride) {   \
        for (size_t column = 0; column < n_cols; column++)                                      \
            floats_store(out + column * out_stride, packed_column(FORMAT_##id, group, column)); \
    }
FOR_EACH_FLOAT_FORMAT(DEFINE_WIDEN)

static void to_halves(const float *x, size_t n, uint16_t *out) {
    for (size_t i = 0; i < n; i += GROUP_ROWS)
        floats_store_halves(out + i, floats_load(x + i));
}

INLINE void scale_column(const int8_t *quants, size_t column, floats scales, float *out) {
    const floats values = ints_to_floats(ints_load_bytes(quants + column * GROUP_ROWS));
    floats_store(out + column * GROUP_ROWS, floats_multiply(values, scales));
}

static void scale_rows(const int8_t *quants, size_t n_cols, const float *scales, float *out) {
    const floats lanes = floats_load(scales);
    for (size_t column = 0; column < n_cols; column++)
        scale_column(quants, column, lanes, out);
}

static void scale_columns(const int8_t *quants, size_t n_cols, const float *scales, float *out) {
    for (size_t column = 0; column < n_cols; column++)
        scale_column(quants, column, floats_splat(scales[column]), out);
}

INLINE void scale_pairs(const int8_t *pairs, size_t column, floats scales, float *low,
                        float *high) {
    const size_t at = column * GROUP_ROWS;
    const ints both = ints_load_bytes(pairs + at);
    const ints lower = ints_shift_right_signed(ints_shift_left(both, 28), 28);
    const ints upper = ints_shift_right_signed(both, 4);
    floats_store(low + at, floats_multiply(ints_to_floats(lower), scales));
    floats_store(high + at, floats_multiply(ints_to_floats(upper), scales));
}

static void scale_nibble_rows(const int8_t *pairs, size_t n_cols, const float *scales, float *low,
                              float *high) {
    const floats lanes = floats_load(scales);
    for (size_t column = 0; column < n_cols; column++)
        scale_pairs(pairs, column, lanes, low, high);
}

static void scale_nibble_columns(const int8_t *pairs, size_t n_cols, const float *scales,
                                 float *low, float *high) {
    for (size_t column = 0; column < n_cols; column++)
        scale_pairs(pairs, column, floats_splat(scales[column]), low, high);
}

void TIER(add_conversions)(struct kernels *kernels) {
#define ADD_WIDEN(id) kernels->widen[FORMAT_##id] = widen_##id;
    FOR_EACH_FLOAT_FORMAT(ADD_WIDEN)
    kernels->to_halves = to_halves;
    kernels->scale_rows = scale_rows;
    kernels->scale_columns = scale_columns;
    kernels->scale_nibble_rows = scale_nibble_rows;
    kernels->scale_nibble_columns = scale_nibble_columns;
}
