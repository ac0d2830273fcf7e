#include "engine/exec/nan_trace.h"

#include <math.h>

#include "engine/base/floats.h"

bool floats_are_finite(const float *values, size_t count) {
    return floats_are_below(values, count, INFINITY);
}

struct trace {
    struct backend *backend;
    const struct program_source *source;
    const struct shape_source *shapes;
    const struct program_step *step;
    const float *input;
};

static bool run_until(const struct trace *trace, uint32_t value, bool *is_finite) {
    struct backend *backend = trace->backend;
    struct segment part = *trace->source->segment;
    part.n_ops = value;
    part.ends_in_logits = false;
    struct layout layout;
    struct error err;
    const struct program_source source = {&part, &layout, trace->source->bindings,
                                          trace->source->max_threads};
    void *program = layout_init(&layout, &part, trace->shapes, &err)
                        ? backend->ops->program_new(backend, &source, &err)
                        : NULL;
    struct step_result result;
    const bool ok = program && backend->ops->program_run(backend, program, trace->step, 0,
                                                         trace->input, &result, &err);
    *is_finite = ok && floats_are_finite(result.values, result.n_values);
    if (program)
        backend->ops->program_free(backend, program);
    layout_clear(&layout);
    return ok;
}

/* The value of the OP_ADD that has `n_earlier` before it, or the last value if there is none. */
static uint32_t nth_sum(const struct segment *segment, uint32_t n_earlier) {
    for (uint32_t i = 0; i < segment->n_ops; i++)
        if (segment->ops[i].kind == OP_ADD && n_earlier-- == 0)
            return i + 1;
    return segment->n_ops;
}

/* Sums carry a model's residual stream, so once one is not finite, no later one is. */
uint32_t nan_trace(struct backend *backend, const struct program_source *source,
                   const struct shape_source *shapes, const struct program_step *step,
                   const float *input) {
    const struct trace trace = {backend, source, shapes, step, input};
    uint32_t n_finite = 0, n_at_most = 0;
    for (uint32_t i = 0; i < source->segment->n_ops; i++)
        n_at_most += source->segment->ops[i].kind == OP_ADD;
    while (n_finite < n_at_most) {
        const uint32_t middle = (n_finite + n_at_most) / 2;
        bool is_finite;
        if (!run_until(&trace, nth_sum(source->segment, middle), &is_finite))
            return 0;
        n_finite = is_finite ? middle + 1 : n_finite;
        n_at_most = is_finite ? n_at_most : middle;
    }
    return nth_sum(source->segment, n_finite);
}
