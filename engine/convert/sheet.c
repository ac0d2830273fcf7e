#include "engine/convert/sheet.h"

#include <math.h>
#include <string.h>

#include "engine/base/buffer.h"
#include "engine/base/floats.h"
#include "engine/convert/fp8.h"
#include "engine/quantise/target.h"
#include "kernels/blocks.h"
#include "kernels/numbers.h"

enum {
    BAND_WEIGHTS = 1 << 20,
    /* Each band of a transposed sheet passes over all its pages, so these bands are larger. */
    TRANSPOSED_BAND_WEIGHTS = 1 << 24,
    RESIDENT_BYTES = 4 << 20,
    MXFP4_BLOCK_SIZE = 32,
    MXFP4_NAN = 0xFF,
};

struct stream {
    struct gguf_writer *writer;
    const struct observer *observer;
    struct buffer band;    /* of float: whole rows */
    struct buffer line;    /* of float: weights as the source has them */
    struct buffer encoded; /* one row */
    size_t done_bytes, total_bytes;
};

/* The bytes of a tensor that reading has made resident. */
struct trail {
    const struct safetensor *tensor;
    size_t start, end;
};

static void trail_release(struct trail *trail) {
    if (trail->end > trail->start)
        mapping_release(&trail->tensor->file, trail->tensor->data + trail->start,
                        trail->end - trail->start);
    const struct safetensor *scales = trail->tensor->scales;
    if (scales)
        mapping_release(&scales->file, scales->data, scales->bytes);
    trail->start = trail->end = 0;
}

static const uint8_t *trail_read(struct trail *trail, size_t at, size_t bytes) {
    if (trail->end - trail->start >= RESIDENT_BYTES)
        trail_release(trail);
    trail->start = trail->end ? min_size(trail->start, at) : at;
    trail->end = max_size(trail->end, at + bytes);
    return trail->tensor->data + at;
}

static bool is_transposed(const struct sheet *sheet) {
    return sheet->column_stride > sheet->row_stride;
}

static size_t row_bytes(const struct sheet *sheet) {
    return format_bytes(format_get(sheet->format), sheet->n_columns);
}

static size_t place_in_source(const struct reordering *order, size_t index) {
    if (!order->run)
        return index;
    const size_t n_runs = index / order->run;
    return n_runs % order->n_groups * order->group_stride + n_runs / order->n_groups * order->run +
           index % order->run;
}

/* A head's outputs 2i and 2i+1 come from its outputs i and i + head_size/2. */
static size_t row_start(const struct sheet *sheet, size_t row) {
    if (sheet->paired_rows) {
        const size_t within = row % sheet->paired_rows;
        row = row - within + within / 2 + within % 2 * (sheet->paired_rows / 2);
    }
    return sheet->first + place_in_source(&sheet->row_order, row) * sheet->row_stride;
}

static void *resize(struct buffer *buffer, size_t bytes) {
    buffer_truncate(buffer, 0);
    return buffer_extend(buffer, bytes);
}

/* out[i * out_stride] is the source's weight at first + i * stride. */
static void read_line(struct stream *stream, struct trail *trail, size_t first, size_t count,
                      size_t stride, float *out, size_t out_stride) {
    const struct safetensor *tensor = trail->tensor;
    const size_t span = (count - 1) * stride + 1;
    float *line = stride == 1 && out_stride == 1 ? out : resize(&stream->line, span * sizeof *out);
    if (!line)
        return;
    const uint8_t *bytes = trail_read(trail, first * tensor->item_bytes, span * tensor->item_bytes);
    if (tensor->scales)
        fp8_decode(tensor, first, span, line);
    else
        tensor->format->decode(bytes, span, line);
    for (size_t i = 0; line != out && i < count; i++)
        out[i * out_stride] = line[i * stride];
}

static void read_row(struct stream *stream, struct trail *trail, const struct sheet *sheet,
                     size_t row, float *out) {
    const size_t start = row_start(sheet, row), stride = sheet->column_stride;
    const size_t run = sheet->column_order.run ? sheet->column_order.run : sheet->n_columns;
    for (size_t column = 0; column < sheet->n_columns; column += run)
        read_line(stream, trail, start + place_in_source(&sheet->column_order, column) * stride,
                  run, stride, out + column, 1);
}

static void read_halves(struct stream *stream, const struct safetensor *source,
                        const struct sheet *sheet, size_t first_row, size_t n_rows, float *out) {
    struct trail trail = {.tensor = source};
    for (size_t row = 0; row < n_rows; row++)
        read_line(stream, &trail, row_start(sheet, first_row + row), sheet->n_columns / 2, 1,
                  out + row * sheet->n_columns, 1);
    trail_release(&trail);
}

static float *read_band(struct stream *stream, const struct sheet *sheet, size_t first_row,
                        size_t n_rows) {
    const size_t n_columns = sheet->n_columns;
    float *band = resize(&stream->band, n_rows * n_columns * sizeof *band);
    struct trail trail = {.tensor = sheet->source};
    if (!band)
        return NULL;
    if (sheet->right_half) {
        read_halves(stream, sheet->source, sheet, first_row, n_rows, band);
        read_halves(stream, sheet->right_half, sheet, first_row, n_rows, band + n_columns / 2);
    } else if (is_transposed(sheet)) {
        for (size_t column = 0; column < n_columns; column++)
            read_line(stream, &trail, row_start(sheet, first_row) + column * sheet->column_stride,
                      n_rows, sheet->row_stride, band + column, n_columns);
    } else {
        for (size_t row = 0; row < n_rows; row++)
            read_row(stream, &trail, sheet, first_row + row, band + row * n_columns);
    }
    trail_release(&trail);
    return stream->line.failed ? NULL : band;
}

static bool fail_not_finite(const struct safetensor *source, struct error *err) {
    return fail(err, "%s holds NaN or infinity, so the weights are damaged", source->name);
}

static bool check_range(const struct sheet *sheet, const float *values, struct error *err) {
    if (floats_are_below(values, sheet->n_columns, target_get(format_get(sheet->format))->limit))
        return true;
    for (size_t i = 0; i < sheet->n_columns; i++)
        if (!isfinite(values[i]))
            return fail_not_finite(sheet->source, err);
    return fail(err, "%s holds values too large for %s; convert to BF16 or F32 instead",
                sheet->source->name, format_get(sheet->format)->name);
}

static bool write_float_band(struct stream *stream, const struct sheet *sheet, size_t first_row,
                             size_t n_rows, struct error *err) {
    const struct target_format *target = target_get(format_get(sheet->format));
    float *values = read_band(stream, sheet, first_row, n_rows);
    if (!values)
        return fail_no_memory(err);
    for (size_t row = 0; row < n_rows; row++, values += sheet->n_columns) {
        for (size_t i = 0; sheet->gain != 0 && i < sheet->n_columns; i++)
            values[i] = (values[i] + sheet->offset) * sheet->gain;
        for (size_t i = 0; sheet->is_log_of_negative && i < sheet->n_columns; i++)
            values[i] = (float)-exp((double)values[i]);
        if (!check_range(sheet, values, err))
            return false;
        target->encode(values, sheet->n_columns, stream->encoded.data);
        if (!gguf_writer_write(stream->writer, stream->encoded.data, stream->encoded.size, err))
            return false;
    }
    return true;
}

/* The source's byte i has the weights 2i and 2i+1, and GGUF's has i and i+16. GGUF's values are
 * doubled and its exponents' bias is one more, so the exponent byte is the same. */
static void repack_mxfp4(const uint8_t *pairs, uint8_t exponent, struct block_mxfp4 *block) {
    block->exponent = exponent;
    for (size_t i = 0; i < 8; i++) {
        block->low[2 * i] = (uint8_t)((pairs[i] & 0x0F) | pairs[i + 8] << 4);
        block->low[2 * i + 1] = (uint8_t)(pairs[i] >> 4 | (pairs[i + 8] & 0xF0));
    }
}

static bool write_mxfp4_band(struct stream *stream, const struct sheet *sheet, size_t first_row,
                             size_t n_rows, struct error *err) {
    struct block_mxfp4 *blocks = BUFFER_ITEMS(&stream->encoded, struct block_mxfp4);
    const size_t n_blocks = sheet->n_columns / MXFP4_BLOCK_SIZE;
    struct trail pair_trail = {.tensor = sheet->source},
                 exponent_trail = {.tensor = sheet->exponents};
    for (size_t row = first_row; row < first_row + n_rows; row++) {
        const size_t at = row_start(sheet, row);
        const uint8_t *pairs = trail_read(&pair_trail, at / 2, sheet->n_columns / 2);
        const uint8_t *exponents = trail_read(&exponent_trail, at / MXFP4_BLOCK_SIZE, n_blocks);
        if (memchr(exponents, MXFP4_NAN, n_blocks))
            return fail_not_finite(sheet->exponents, err);
        for (size_t i = 0; i < n_blocks; i++)
            repack_mxfp4(pairs + i * sizeof blocks->low, exponents[i], &blocks[i]);
        if (!gguf_writer_write(stream->writer, blocks, stream->encoded.size, err))
            return false;
    }
    trail_release(&pair_trail);
    trail_release(&exponent_trail);
    return true;
}

static bool write_integer_band(struct stream *stream, const struct sheet *sheet, size_t first_row,
                               size_t n_rows, struct error *err) {
    const struct safetensor *source = sheet->source;
    int32_t *out = BUFFER_ITEMS(&stream->encoded, int32_t);
    struct trail trail = {.tensor = source};
    for (size_t row = first_row; row < first_row + n_rows; row++) {
        const size_t at = row_start(sheet, row);
        trail_read(&trail, at * source->item_bytes, sheet->n_columns * source->item_bytes);
        for (size_t i = 0; i < sheet->n_columns; i++) {
            const int64_t number = safetensor_integer(source, at + i);
            if (number < 0 || number >= (int64_t)sheet->integer_limit)
                return fail(err, "%s holds %lld, but its numbers must be from 0 to %zu",
                            source->name, (long long)number, sheet->integer_limit - 1);
            out[i] = (int32_t)number;
        }
        if (!gguf_writer_write(stream->writer, out, stream->encoded.size, err))
            return false;
    }
    trail_release(&trail);
    return true;
}

static bool write_band(struct stream *stream, const struct sheet *sheet, size_t first_row,
                       size_t n_rows, struct error *err) {
    if (sheet->format == FORMAT_MXFP4)
        return write_mxfp4_band(stream, sheet, first_row, n_rows, err);
    if (sheet->format == SHEET_FORMAT_I32)
        return write_integer_band(stream, sheet, first_row, n_rows, err);
    return write_float_band(stream, sheet, first_row, n_rows, err);
}

static bool write_sheet(struct stream *stream, const struct sheet *sheet, struct error *err) {
    if (!resize(&stream->encoded, row_bytes(sheet)))
        return fail_no_memory(err);
    const size_t band_rows =
        divide_up(is_transposed(sheet) ? TRANSPOSED_BAND_WEIGHTS : BAND_WEIGHTS, sheet->n_columns);
    for (size_t row = 0; row < sheet->n_rows; row += band_rows) {
        const size_t n_rows = min_size(band_rows, sheet->n_rows - row);
        stream->done_bytes += n_rows * row_bytes(sheet);
        if (!write_band(stream, sheet, row, n_rows, err) ||
            !observer_progress(stream->observer, "converting", stream->done_bytes,
                               stream->total_bytes, err))
            return false;
    }
    return true;
}

bool sheets_write(const struct sheet *sheets, size_t n_sheets, struct gguf_writer *writer,
                  const struct observer *observer, struct error *err) {
    struct stream stream = {.writer = writer, .observer = observer};
    for (size_t i = 0; i < n_sheets; i++)
        stream.total_bytes += sheets[i].n_rows * row_bytes(&sheets[i]);
    bool ok = true;
    for (size_t i = 0; ok && i < n_sheets; i++)
        ok = write_sheet(&stream, &sheets[i], err);
    buffer_free(&stream.band);
    buffer_free(&stream.line);
    buffer_free(&stream.encoded);
    return ok;
}
