#include "engine/quantise/stream.h"

#include <math.h>
#include <stdlib.h>

#include "engine/exec/cpu.h"
#include "engine/exec/cpu/pool.h"
#include "engine/quantise/piece.h"
#include "kernels/numbers.h"

enum { PIECES_PER_THREAD = 16, MAX_BATCH_PIECES = 1024 };

struct batch {
    struct tensor_piece *pieces;
    size_t n_pieces;
};

/* In each round one batch is encoded, while the one before it is written. */
struct stream {
    const struct quantise_job *job;
    const struct quantise_plan *plan;
    struct gguf_writer *writer;
    struct kernels kernels;
    struct cores *cores;
    struct pool *pool;
    uint32_t n_threads;
    size_t batch_capacity;
    struct batch encoding, writing;
    bool is_written;
    size_t next_tensor, next_value;         /* where the next piece starts */
    double sum_squares, sum_squared_errors; /* of the tensor that is being tallied */
    uint64_t done_bytes, total_bytes;       /* of the source */
};

static bool stream_open(struct stream *stream, struct error *err) {
    if (!cpu_choose_kernels(&stream->kernels, stream->job->isa, err))
        return false;
    stream->cores = cores_new(NULL, err);
    if (!stream->cores)
        return false;
    const uint32_t asked = stream->job->n_threads;
    stream->n_threads =
        (uint32_t)min_size(asked ? asked : cores_count(stream->cores), POOL_MAX_THREADS);
    stream->batch_capacity = min_size(stream->n_threads * PIECES_PER_THREAD, MAX_BATCH_PIECES);
    stream->encoding.pieces = calloc(stream->batch_capacity, sizeof(struct tensor_piece));
    stream->writing.pieces = calloc(stream->batch_capacity, sizeof(struct tensor_piece));
    if (!stream->encoding.pieces || !stream->writing.pieces)
        return fail_no_memory(err);
    for (size_t i = 0; i < stream->plan->n_tensors; i++)
        stream->total_bytes += stream->plan->tensors[i].source->bytes;
    stream->pool = pool_new(stream->n_threads, stream->cores, sizeof(struct piece_scratch), err);
    return stream->pool;
}

static void stream_close(struct stream *stream) {
    pool_free(stream->pool);
    cores_free(stream->cores);
    free(stream->encoding.pieces);
    free(stream->writing.pieces);
}

static void cut_pieces(struct stream *stream, struct batch *batch) {
    batch->n_pieces = 0;
    while (batch->n_pieces < stream->batch_capacity &&
           stream->next_tensor < stream->plan->n_tensors) {
        struct tensor_piece *piece = &batch->pieces[batch->n_pieces++];
        piece->tensor = &stream->plan->tensors[stream->next_tensor];
        piece->first = stream->next_value;
        const size_t n_left = gguf_tensor_n_values(piece->tensor->source) - piece->first;
        piece->n_values = min_size(n_left, PIECE_VALUES);
        stream->next_tensor += piece->n_values == n_left;
        stream->next_value = piece->n_values == n_left ? 0 : piece->first + piece->n_values;
    }
}

static bool write_batch(struct gguf_writer *writer, const struct batch *batch, struct error *err) {
    for (size_t i = 0; i < batch->n_pieces; i++) {
        const struct tensor_piece *piece = &batch->pieces[i];
        const size_t bytes = format_bytes(piece->tensor->format, piece->n_values);
        if (!gguf_writer_write(writer, piece->bytes, bytes, err))
            return false;
    }
    return true;
}

struct round {
    struct stream *stream;
    struct error *err;
};

static void run_task(const void *job, size_t index, void *scratch) {
    const struct round *round = job;
    struct stream *stream = round->stream;
    if (index == 0)
        stream->is_written = write_batch(stream->writer, &stream->writing, round->err);
    else
        piece_encode(&stream->encoding.pieces[index - 1], &stream->kernels, scratch);
}

static void tally(struct stream *stream, const struct tensor_piece *piece) {
    struct quantised_tensor tensor = *piece->tensor;
    const size_t count = gguf_tensor_n_values(tensor.source);
    stream->done_bytes += format_bytes(tensor.source->format, piece->n_values);
    stream->sum_squares += piece->sum_squares;
    stream->sum_squared_errors += piece->sum_squared_errors;
    if (piece->first + piece->n_values < count)
        return;
    tensor.rms = sqrt(stream->sum_squares / (double)count);
    tensor.rms_error = sqrt(stream->sum_squared_errors / (double)count);
    stream->sum_squares = stream->sum_squared_errors = 0;
    if (stream->job->report)
        stream->job->report(stream->job->context, &tensor);
}

static bool run_round(struct stream *stream, struct error *err) {
    struct batch batch = stream->encoding;
    cut_pieces(stream, &batch);
    pool_run(stream->pool, stream->n_threads, 1 + batch.n_pieces, run_task,
             &(struct round){stream, err});
    if (!stream->is_written)
        return false;
    stream->encoding = stream->writing;
    stream->writing = batch;
    for (size_t i = 0; i < batch.n_pieces; i++) {
        if (!piece_check(&batch.pieces[i], err))
            return false;
        tally(stream, &batch.pieces[i]);
    }
    return true;
}

bool quantise_stream(const struct quantise_job *job, const struct quantise_plan *plan,
                     struct gguf_writer *writer, const struct observer *observer,
                     struct error *err) {
    struct stream stream = {job, plan, .writer = writer};
    bool ok = stream_open(&stream, err);
    for (bool has_work = true; ok && has_work; has_work = stream.writing.n_pieces > 0)
        ok =
            observer_progress(observer, "quantising", stream.done_bytes, stream.total_bytes, err) &&
            run_round(&stream, err);
    stream_close(&stream);
    return ok;
}
