/* The operations that mix residual streams. */
#include "kernels/streams.h"

#include "engine/exec/cpu/rows.h"

void stream_weights_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    (void)row;
    const size_t n = job->op->streams.n_streams, width = job->out.width;
    const float *scales = cpu_vector(job->binding, 0), *bases = cpu_vector(job->binding, 1);
    for (size_t i = 0; i < width; i++)
        out[i] = x[i] * scales[i < 2 * n ? i / n : 2] + bases[i];
    function_apply(&job->program->cpu->kernels, function_alone(FUNCTION_SIGMOID), out,
                   width == n ? n : 2 * n, out);
    for (size_t i = 0; i < n; i++)
        out[i] += job->op->streams.epsilon;
    if (width == n)
        return;
    for (size_t i = n; i < 2 * n; i++)
        out[i] *= 2;
    streams_sinkhorn(out + 2 * n, n, job->op->streams.n_iterations, job->op->streams.epsilon);
}

void collapse_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    const size_t n = job->op->streams.n_streams;
    const float *weights = rows_input(job, 1, row), equal = 1 / (float)n;
    memset(out, 0, job->out.width * sizeof *out);
    streams_add(x, n, job->out.width, weights ? weights : &equal, weights != NULL, out);
}

void expand_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    const size_t n = job->op->streams.n_streams, width = job->x.width;
    const float *weights = rows_input(job, EXPAND_WEIGHTS, row);
    const float *old = rows_input(job, EXPAND_STREAMS, row);
    const bool has_matrix = cpu_value(job->program, job->op->inputs[EXPAND_WEIGHTS]).width > n;
    for (size_t stream = 0; stream < n; stream++, out += width) {
        if (old && !has_matrix)
            memcpy(out, old + stream * width, width * sizeof *out);
        else
            memset(out, 0, width * sizeof *out);
        if (has_matrix)
            streams_add(old, n, width, weights + n + stream, n, out);
        streams_add(x, 1, width, weights + stream, 0, out);
    }
}
