#include "engine/graph/strips.h"

#include "kernels/format.h"

struct weight_part strip_part(const struct weight_shape *shape, bool by_columns, uint32_t first,
                              uint32_t length) {
    return by_columns
               ? (struct weight_part){.first_row = 0,
                                      .n_rows = shape->n_rows,
                                      .first_col = first,
                                      .n_cols = length}
               : (struct weight_part){
                     .first_row = first, .n_rows = length, .first_col = 0, .n_cols = shape->n_cols};
}

size_t weight_part_bytes(const struct weight_shape *shape, const struct weight_part *part) {
    return part->n_rows * format_bytes(format_get(shape->format), part->n_cols);
}

static bool is_aligned_run(uint32_t first, uint32_t count, uint32_t total, uint32_t unit) {
    return first < total && count >= 1 && count <= total - first && first % unit == 0 &&
           (count % unit == 0 || count == total - first);
}

bool weight_part_check(const struct weight_shape *shape, const struct weight_part *part,
                       struct error *err) {
    const bool has_whole_rows = part->n_cols == shape->n_cols;
    return (is_aligned_run(part->first_row, part->n_rows, shape->n_rows, WEIGHT_ROW_ALIGNMENT) &&
            is_aligned_run(part->first_col, part->n_cols, shape->n_cols,
                           format_get(shape->format)->block_size) &&
            (has_whole_rows || (part->n_rows == shape->n_rows && shape->kind == WEIGHT_MATRIX))) ||
           fail(err, "it cannot take %u rows from row %u, with %u columns from column %u",
                part->n_rows, part->first_row, part->n_cols, part->first_col);
}

bool weight_content_check(const struct weight_shape *shape, const struct weight_content *content,
                          struct error *err) {
    uint32_t first = 0;
    for (size_t i = 0; i < content->n_strips; first += content->strips[i++].length) {
        const uint32_t length = content->strips[i].length;
        const struct weight_part part = strip_part(shape, content->by_columns, first, length);
        if (length > STRIP_LENGTH)
            return fail(err, "a strip is at most %d long, not %u", STRIP_LENGTH, length);
        if (!weight_part_check(shape, &part, err))
            return false;
    }
    return first == (content->by_columns ? shape->n_cols : shape->n_rows) ||
           fail(err, "its strips do not cover it");
}
