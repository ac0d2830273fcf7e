#include "engine/convert/fp8.h"

#include <math.h>
#include <string.h>

#include "engine/gguf/gguf.h"
#include "kernels/numbers.h"

static size_t tiles_down(const struct safetensor *tensor) {
    return divide_up(tensor->n_matrix_rows, tensor->tile.n_rows);
}

static size_t tiles_across(const struct safetensor *tensor) {
    return divide_up(tensor->n_columns, tensor->tile.n_columns);
}

bool fp8_attach_scales(struct safetensor *tensor, const struct safetensor *scales,
                       struct tile_size tile, struct error *err) {
    if (!scales->format && !safetensor_is(scales, "F8_E8M0") && !safetensor_is(scales, "U8"))
        return fail(err, "%s has the type %s, but scales are F32, F16, BF16 or F8_E8M0",
                    scales->name, gguf_quote_text(scales->type).text);
    const size_t n_matrices = tensor->n_rows / tensor->n_matrix_rows;
    const size_t n_scales = scales->n_rows * scales->n_columns;
    if (n_scales == n_matrices)
        tile = (struct tile_size){.n_rows = tensor->n_matrix_rows, .n_columns = tensor->n_columns};
    else if (n_scales == tensor->n_rows && scales->n_columns == 1)
        tile = (struct tile_size){.n_rows = 1, .n_columns = tensor->n_columns};
    tensor->scales = scales;
    tensor->tile = tile;
    const size_t n_rows = n_matrices * tiles_down(tensor), n_columns = tiles_across(tensor);
    return n_scales == n_matrices || (scales->n_rows == n_rows && scales->n_columns == n_columns) ||
           fail(err, "%s is %zu x %zu, but tiles of %zu x %zu call for %zu x %zu", scales->name,
                scales->n_rows, scales->n_columns, tile.n_rows, tile.n_columns, n_rows, n_columns);
}

static float scale_at(const struct safetensor *tensor, size_t row, size_t column) {
    const struct safetensor *scales = tensor->scales;
    const size_t tile_row = row / tensor->n_matrix_rows * tiles_down(tensor) +
                            row % tensor->n_matrix_rows / tensor->tile.n_rows;
    const size_t index = tile_row * tiles_across(tensor) + column / tensor->tile.n_columns;
    const uint8_t *item = scales->data + index * scales->item_bytes;
    if (!scales->format)
        return *item == UINT8_MAX ? NAN : ldexpf(1, *item - 127);
    float scale;
    scales->format->decode(item, 1, &scale);
    return scale;
}

/* A sign, four bits of exponent with a bias of 7, and three of fraction. There is no infinity. */
static float value_of(uint8_t code) {
    const uint32_t magnitude = code & 0x7FU, bits = (magnitude + ((127U - 7) << 3)) << 20;
    float value;
    memcpy(&value, &bits, sizeof value);
    value = magnitude < 8 ? (float)magnitude * 0x1p-9F : magnitude == 0x7F ? NAN : value;
    return code & 0x80 ? -value : value;
}

void fp8_decode(const struct safetensor *tensor, size_t first, size_t count, float *out) {
    const size_t n_columns = tensor->n_columns, tile_columns = tensor->tile.n_columns;
    for (size_t at = first, end = first + count; at < end;) {
        const size_t column = at % n_columns;
        const size_t run =
            min_size(min_size(end - at, n_columns - column), tile_columns - column % tile_columns);
        const float scale = scale_at(tensor, at / n_columns, column);
        const uint8_t *codes = tensor->data + at;
        for (size_t i = 0; i < run; i++)
            out[i] = value_of(codes[i]) * scale;
        out += run;
        at += run;
    }
}
