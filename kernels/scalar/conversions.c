/* To and from floats: unquantised weights, and the KV cache's types. */
#include "kernels/half.h"
#include "kernels/scalar/scalar.h"

static void widen(const struct format *format, const char *group, size_t n_cols, float *out,
                  size_t out_stride) {
    for (size_t column = 0; column < n_cols; column++)
        format->decode(group + packed_group_bytes(format, column), GROUP_ROWS,
                       out + column * out_stride);
}

#define DEFINE_WIDEN(id)                                                                      \
    static void widen_##id(const void *group, size_t n_cols, float *out, size_t out_stride) { \
        widen(format_get(FORMAT_##id), group, n_cols, out, out_stride);                       \
    }
FOR_EACH_FLOAT_FORMAT(DEFINE_WIDEN)

static void to_halves(const float *x, size_t n, uint16_t *out) {
    for (size_t i = 0; i < n; i++)
        out[i] = half_from_float(x[i]);
}

static void scale_rows(const int8_t *quants, size_t n_cols, const float *scales, float *out) {
    for (size_t i = 0; i < n_cols * GROUP_ROWS; i++)
        out[i] = (float)quants[i] * scales[i % GROUP_ROWS];
}

static void scale_columns(const int8_t *quants, size_t n_cols, const float *scales, float *out) {
    for (size_t i = 0; i < n_cols * GROUP_ROWS; i++)
        out[i] = (float)quants[i] * scales[i / GROUP_ROWS];
}

static void scale_pair(uint8_t pair, float scale, float *low, float *high) {
    *low = (float)(((pair & 15) ^ 8) - 8) * scale;
    *high = (float)((pair >> 4 ^ 8) - 8) * scale;
}

static void scale_nibble_rows(const int8_t *pairs, size_t n_cols, const float *scales, float *low,
                              float *high) {
    for (size_t i = 0; i < n_cols * GROUP_ROWS; i++)
        scale_pair((uint8_t)pairs[i], scales[i % GROUP_ROWS], low + i, high + i);
}

static void scale_nibble_columns(const int8_t *pairs, size_t n_cols, const float *scales,
                                 float *low, float *high) {
    for (size_t i = 0; i < n_cols * GROUP_ROWS; i++)
        scale_pair((uint8_t)pairs[i], scales[i / GROUP_ROWS], low + i, high + i);
}

void scalar_add_conversions(struct kernels *kernels) {
#define ADD_WIDEN(id) kernels->widen[FORMAT_##id] = widen_##id;
    FOR_EACH_FLOAT_FORMAT(ADD_WIDEN)
    kernels->to_halves = to_halves;
    kernels->scale_rows = scale_rows;
    kernels->scale_columns = scale_columns;
    kernels->scale_nibble_rows = scale_nibble_rows;
    kernels->scale_nibble_columns = scale_nibble_columns;
}
