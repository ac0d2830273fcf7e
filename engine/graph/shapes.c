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
    if (shape->n_rows < 1 || shape->n_rows > MAX_WIDTH || shape->n_cols < 1 ||
        shape->n_cols > MAX_WIDTH)
        return fail(err, "it has %u rows and %u columns, but each must be from 1 to %d",
                    shape->n_rows, shape->n_cols, MAX_WIDTH);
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

bool cache_shape_check(const struct cache_shape *shape, struct error *err) {
    if (shape->format != FORMAT_F16 && shape->format != FORMAT_F32 && shape->format != FORMAT_Q8_0)
        return fail(err, "a KV cache is F16, F32 or Q8_0, not type %u", shape->format);
    if (!shape->head_size || shape->head_size > MAX_HEAD_SIZE ||
        shape->head_size % HEAD_SIZE_MULTIPLE)
        return fail(err, "the head size is %u, but it must be a multiple of %d, at most %d",
                    shape->head_size, HEAD_SIZE_MULTIPLE, MAX_HEAD_SIZE);
    const struct format *format = format_get(shape->format);
    if (shape->head_size % format->block_size)
        return fail(err,
                    "the head size is %u, but a %s KV cache needs a multiple of %u; use -ctk f16",
                    shape->head_size, format->name, format->block_size);
    if (shape->n_kv_heads < 1 || shape->n_kv_heads > MAX_WIDTH / shape->head_size)
        return fail(err, "a KV cache cannot have %u heads", shape->n_kv_heads);
    if (shape->n_pages < 1 || shape->n_pages > MAX_PAGES)
        return fail(err, "a KV cache has from 1 to %d pages, not %u", MAX_PAGES, shape->n_pages);
    return true;
}

uint64_t weight_shape_bytes(const struct weight_shape *shape) {
    const size_t n_rows =
        shape->kind == WEIGHT_MATRIX ? round_up(shape->n_rows, WEIGHT_ROW_ALIGNMENT) : 1;
    return round_up(n_rows * format_bytes(format_get(shape->format), shape->n_cols),
                    ALLOCATION_BYTES);
}

uint64_t cache_shape_bytes(const struct cache_shape *shape) {
    const size_t page_values = (size_t)2 * PAGE_TOKENS * shape->n_kv_heads * shape->head_size;
    return format_bytes(format_get(shape->format), page_values) * shape->n_pages;
}
