#include "engine/arch/share.h"

#include <stdlib.h>

#include "engine/model/spec.h"
#include "kernels/half.h"
#include "kernels/numbers.h"

/* Both kinds of source start with their handle. */
static int compare_handles(const void *a, const void *b) {
    const uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

static void sort(struct buffer *sources, size_t source_bytes) {
    if (sources->size)
        qsort(sources->data, sources->size / source_bytes, source_bytes, compare_handles);
}

void weight_sources_sort(struct buffer *sources) {
    sort(sources, sizeof(struct weight_source));
}

void state_sources_sort(struct buffer *sources) {
    sort(sources, sizeof(struct state_source));
}

const void *source_find(const struct buffer *sources, size_t source_bytes, uint32_t handle) {
    return sources->size ? bsearch(&handle, sources->data, sources->size / source_bytes,
                                   source_bytes, compare_handles)
                         : NULL;
}

/* The tensor's row for that row of the view, before any transposing. */
static size_t stored_row(const struct weight_view *view, size_t row) {
    return view->period
               ? row / view->run.count * view->period + view->run.first + row % view->run.count
               : row;
}

static void put_value(uint32_t format, float value, size_t index, void *out) {
    if (format == FORMAT_F32)
        ((float *)out)[index] = value;
    else
        ((uint16_t *)out)[index] = half_from_float(value);
}

/* Each block of the tensor's rows gives as many rows as those are long. */
static bool read_transposed(const struct weight_source *source, const struct weight_part *part,
                            float *row, void *out, struct error *err) {
    const size_t length = source->tensor->dims[0], first = source->first_row + part->first_row;
    for (size_t done = 0, n; done < part->n_rows; done += n) {
        const size_t block = (first + done) / length, start = (first + done) % length;
        n = min_size(part->n_rows - done, length - start);
        for (size_t col = 0; col < part->n_cols; col++) {
            const size_t own =
                block * source->view.run.count + source->first_col + part->first_col + col;
            if (!model_read_row(source->tensor, stored_row(&source->view, own), row, err))
                return false;
            for (size_t i = 0; i < n; i++)
                put_value(source->shape.format, row[start + i], (done + i) * part->n_cols + col,
                          out);
        }
    }
    return true;
}

const void *weight_source_read(const struct weight_source *source, const struct weight_part *part,
                               struct buffer *scratch, struct error *err) {
    const bool is_transposed = source->view.is_transposed;
    const struct format *format =
        is_transposed ? format_get(source->shape.format) : source->tensor->format;
    const size_t stride = format_bytes(format, source->tensor->dims[0]);
    const size_t start = format_bytes(format, source->first_col + part->first_col);
    const size_t row_bytes = format_bytes(format, part->n_cols);
    const size_t n_floats = source->shape.kind == WEIGHT_VECTOR ? part->n_cols : 0;
    const size_t float_bytes =
        sizeof(float) *
        (is_transposed ? source->tensor->dims[0] : (source->n_interleaved ? 2 : 1) * n_floats);
    buffer_truncate(scratch, 0);
    char *out = buffer_extend(scratch, float_bytes + part->n_rows * row_bytes);
    if (!out) {
        error_set(err, "out of memory");
        return NULL;
    }
    char *stored = out + float_bytes;
    if (is_transposed)
        return read_transposed(source, part, (float *)out, stored, err) ? stored : NULL;
    const size_t n_at_once = row_bytes == stride && !source->view.period ? part->n_rows : 1;
    for (size_t i = 0; i < part->n_rows; i += n_at_once) {
        const size_t row = stored_row(&source->view, source->first_row + part->first_row + i);
        if (!gguf_read_tensor(source->tensor, start + row * stride, n_at_once * row_bytes,
                              stored + i * row_bytes, err))
            return NULL;
    }
    float *floats = (float *)out, *decoded = floats + (source->n_interleaved ? n_floats : 0);
    if (n_floats)
        format->decode(stored, n_floats / format->block_size, decoded);
    for (size_t i = 0, n = source->n_interleaved; n && i < n_floats; i++)
        floats[i % n * (n_floats / n) + i / n] = decoded[i];
    return out;
}
