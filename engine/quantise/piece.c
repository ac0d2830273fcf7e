#include "engine/quantise/piece.h"

#include "engine/base/floats.h"
#include "engine/quantise/target.h"

enum { N_SUMS = 8 }; /* kept apart, so that they can share a vector */

static double sum_squares(const float *values, size_t count) {
    double sums[N_SUMS] = {0}, total = 0;
    for (; count >= N_SUMS; count -= N_SUMS, values += N_SUMS)
        for (size_t i = 0; i < N_SUMS; i++)
            sums[i] += (double)values[i] * values[i];
    for (size_t i = 0; i < N_SUMS; i++)
        total += sums[i] + (i < count ? (double)values[i] * values[i] : 0);
    return total;
}

/* A packed group of floats is plain floats, and its kernel is many times as fast as decoding. */
static void decode(const struct kernels *kernels, const struct format *format, const uint8_t *bytes,
                   size_t count, float *values) {
    if (!format_is_quantised(format) && count % GROUP_ROWS == 0)
        kernels->widen[format_id(format)](bytes, count / GROUP_ROWS, values, GROUP_ROWS);
    else
        format->decode(bytes, count / format->block_size, values);
}

void piece_encode(struct tensor_piece *piece, const struct kernels *kernels,
                  struct piece_scratch *scratch) {
    const struct gguf_tensor *source = piece->tensor->source;
    const struct format *from = source->format, *to = piece->tensor->format;
    const size_t count = piece->n_values;
    piece->fault = PIECE_SOUND;
    piece->sum_squares = piece->sum_squared_errors = 0;
    if (!mapping_copy(&source->file, source->data + format_bytes(from, piece->first),
                      format_bytes(from, count), piece->bytes))
        piece->fault = PIECE_UNREADABLE;
    if (piece->fault != PIECE_SOUND || !format_is_runnable(from))
        return;
    decode(kernels, from, piece->bytes, count, scratch->values);
    piece->sum_squares = sum_squares(scratch->values, count);
    if (!isfinite(piece->sum_squares))
        piece->fault = PIECE_NOT_FINITE;
    else if (to != from && !floats_are_below(scratch->values, count, target_get(to)->limit))
        piece->fault = PIECE_TOO_LARGE;
    if (to == from || piece->fault != PIECE_SOUND)
        return;
    target_encode(to, scratch->values, count, piece->bytes, scratch->rounded);
    for (size_t i = 0; i < count; i++)
        scratch->rounded[i] -= scratch->values[i];
    piece->sum_squared_errors = sum_squares(scratch->rounded, count);
}

bool piece_check(const struct tensor_piece *piece, struct error *err) {
    const struct quantised_tensor *tensor = piece->tensor;
    if (piece->fault == PIECE_UNREADABLE)
        return fail(err, "%s cannot be read from the model's file",
                    gguf_quote_text(tensor->source->name).text);
    if (piece->fault == PIECE_NOT_FINITE)
        return fail(err, "%s holds NaN or infinity, so the weights are damaged",
                    gguf_quote_text(tensor->source->name).text);
    return piece->fault == PIECE_SOUND ||
           fail(err, "%s holds values too large for %s, which ends at %g; choose a larger type",
                gguf_quote_text(tensor->source->name).text, tensor->format->name,
                target_get(tensor->format)->limit);
}
