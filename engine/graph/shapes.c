#include "engine/graph/shapes.h"

#include "kernels/format.h"
#include "kernels/numbers.h"

enum { ALLOCATION_BYTES = 4096 };

bool weight_shape_check(const struct weight_shape *shape, struct error *err) {
    const struct format *format = format_get(shape->format);
    if (!format)
        return fail(err, "there is no tensor type %u", shape->format);
    if (!format_is_runnable(format))
        return fail(err, "type %s is not supported (the supported types are %s)", format->name,
                    format_runnable_names().text);
    if (shape->n_rows < 1 || shape->n_rows > MAX_STACKED_ROWS || shape->n_cols < 1 ||
        shape->n_cols > MAX_WIDTH)
        return fail(err, "it has %u rows and %u columns, but they must be from 1 to %d and to %d",
                    shape->n_rows, shape->n_cols, MAX_STACKED_ROWS, MAX_WIDTH);
    if (shape->n_cols % format->block_size != 0)
        return fail(err, "it has %u columns, but %s needs a multiple of %u", shape->n_cols,
                    format->name, format->block_size);
    if (shape->kind == WEIGHT_MATRIX)
        return true;
    if (shape->kind != WEIGHT_VECTOR)
        return fail(err, "there is no kind of weight %u", shape->kind);
    return (shape->n_rows == 1 && shape->format == FORMAT_F32) ||
           fail(err, "a vector is one row of F32");
}

uint64_t weight_shape_bytes(const struct weight_shape *shape) {
    const size_t n_rows =
        shape->kind == WEIGHT_MATRIX ? round_up(shape->n_rows, WEIGHT_ROW_ALIGNMENT) : 1;
    return round_up(n_rows * format_bytes(format_get(shape->format), shape->n_cols),
                    ALLOCATION_BYTES);
}
