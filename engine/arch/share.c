#include "engine/arch/share.h"

#include <stdlib.h>

/* Both kinds of source start with their handle. */
static int compare_handles(const void *a, const void *b) {
    const uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

void weight_sources_sort(struct buffer *sources) {
    if (sources->size)
        qsort(sources->data, BUFFER_COUNT(sources, struct weight_source),
              sizeof(struct weight_source), compare_handles);
}

const void *source_find(const struct buffer *sources, size_t source_bytes, uint32_t handle) {
    return sources->size ? bsearch(&handle, sources->data, sources->size / source_bytes,
                                   source_bytes, compare_handles)
                         : NULL;
}

const void *weight_source_read(const struct weight_source *source, const struct weight_part *part,
                               struct buffer *scratch, struct error *err) {
    const struct format *format = source->tensor->format;
    const size_t stride = format_bytes(format, source->tensor->dims[0]);
    const size_t start = (source->first_row + part->first_row) * stride +
                         format_bytes(format, source->first_col + part->first_col);
    const size_t row_bytes = format_bytes(format, part->n_cols);
    const size_t n_floats = source->shape.kind == WEIGHT_VECTOR ? part->n_cols : 0;
    const size_t float_bytes = (source->n_interleaved ? 2 : 1) * n_floats * sizeof(float);
    buffer_truncate(scratch, 0);
    char *out = buffer_extend(scratch, float_bytes + part->n_rows * row_bytes);
    if (!out) {
        error_set(err, "out of memory");
        return NULL;
    }
    char *stored = out + float_bytes;
    const size_t n_at_once = row_bytes == stride ? part->n_rows : 1;
    for (size_t i = 0; i < part->n_rows; i += n_at_once)
        if (!gguf_read_tensor(source->tensor, start + i * stride, n_at_once * row_bytes,
                              stored + i * row_bytes, err))
            return NULL;
    float *floats = (float *)out, *decoded = floats + (source->n_interleaved ? n_floats : 0);
    if (n_floats)
        format->decode(stored, n_floats / format->block_size, decoded);
    for (size_t i = 0, n = source->n_interleaved; n && i < n_floats; i++)
        floats[i % n * (n_floats / n) + i / n] = decoded[i];
    return out;
}
